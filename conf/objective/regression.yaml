_target_: aptevs_flwr.learning.objectives.Regression
name: regression
implies: {partition: iid}
