_target_: aptevs_flwr.scheduling.levers.PacedFrequency
name: paced
