_target_: aptevs_flwr.learning.transforms.privacy.Gaussian
name: gaussian
clip: 1
noise: 1
delta: 1e-5
