_target_: aptevs_flwr.scheduling.planner.levers.PacedFrequency
name: paced
