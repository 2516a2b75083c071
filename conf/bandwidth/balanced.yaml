_target_: aptevs_flwr.scheduling.planner.levers.BalancedBandwidth
name: balanced
