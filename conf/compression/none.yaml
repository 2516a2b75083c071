# Full floats, unless a grant sets fewer bits.
_target_: aptevs_flwr.learning.transforms.compression.Qsgd
name: none
