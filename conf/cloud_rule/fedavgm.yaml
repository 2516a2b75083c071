_target_: flwr.server.strategy.FedAvgM
name: fedavgm
server_momentum: 0.5  # The momentum of the merges.
server_learning_rate: 1  # The factor on each merged change.
