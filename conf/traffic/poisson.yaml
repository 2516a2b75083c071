kind: poisson
arrival_rate: 1
speed_mean: 20
speed_std: 3
ramp_share: 0
changes: []
