_target_: aptevs_flwr.scheduling.baselines.Fixed
name: fixed
m: 4
n: 4
