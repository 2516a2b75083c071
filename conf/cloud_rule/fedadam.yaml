_target_: flwr.server.strategy.FedAdam
name: fedadam
eta: 0.01
tau: 0.001
