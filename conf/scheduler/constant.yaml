_target_: aptevs_flwr.scheduling.baselines.Constant
name: constant
m: 8  # M, the edges in each round.
n: 2  # N, the vehicles at each edge.
edge_rounds: 5  # The edge rounds of each round.
step_share: 1  # The share of the configured local steps.
cpu_share: 1  # The share of the full CPU frequency.
