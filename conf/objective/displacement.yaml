_target_: aptevs_flwr.learning.objectives.Displacement
name: displacement
implies: {partition: iid}
