_target_: aptevs_flwr.learning.transforms.corrections.Scaffold
name: scaffold
