_target_: aptevs_flwr.scheduling.levers.BalancedBandwidth
name: balanced
