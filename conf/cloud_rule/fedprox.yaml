_target_: flwr.server.strategy.FedProx
name: fedprox
proximal_mu: 0.01  # The pull toward the model that was received.
