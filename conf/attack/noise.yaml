_target_: aptevs_flwr.learning.transforms.attacks.Noise
name: noise
share: 0.2
std: 0.1  # The deviation of the noise that an attacker adds.
