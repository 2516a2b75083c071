_target_: flwr.server.strategy.FedAdam
name: fedadam
eta: 0.01  # Adam's learning rate at the merge.
tau: 0.001  # The term that keeps its divisor above zero.
