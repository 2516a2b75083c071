_target_: aptevs_flwr.learning.transforms.attacks.SignFlip
name: sign_flip
share: 0.2
scale: 1  # The factor on the reversed change.
