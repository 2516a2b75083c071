_target_: aptevs_flwr.learning.transforms.compression.Qsgd
name: qsgd
bits: 8
