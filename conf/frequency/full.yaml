_target_: aptevs_flwr.scheduling.policies.FullFrequency
name: full
