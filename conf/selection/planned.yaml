_target_: aptevs_flwr.scheduling.planner.levers.PlannedSelection
name: planned
delay_weight: 10  # The weight against slow vehicles.
repeat_weight: 3  # The weight against those that were just used.
label_weight: 1  # The weight for an even mix of labels.
