_target_: aptevs_flwr.scheduling.policies.EvenBandwidth
name: even
