_target_: aptevs_flwr.learning.transforms.attacks.LabelFlip
name: label_flip
share: 0.2
