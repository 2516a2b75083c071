_target_: aptevs_flwr.learning.evaluation.base.Central
name: central
