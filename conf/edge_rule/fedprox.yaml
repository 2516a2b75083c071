_target_: flwr.server.strategy.FedProx
name: fedprox
proximal_mu: 0.01
