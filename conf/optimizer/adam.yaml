_target_: torch.optim.Adam
name: adam
betas: [0.9, 0.999]  # As in torch's Adam.
eps: 1e-8  # As in torch's Adam.
weight_decay: 0
