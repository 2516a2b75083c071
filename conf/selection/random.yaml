_target_: aptevs_flwr.scheduling.policies.RandomSelection
name: random
