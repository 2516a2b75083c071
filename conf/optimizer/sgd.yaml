_target_: torch.optim.SGD
name: sgd
momentum: 0  # As in torch's SGD.
weight_decay: 0  # As in torch's optimisers.
