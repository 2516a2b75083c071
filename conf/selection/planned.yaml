_target_: aptevs_flwr.scheduling.planner.levers.PlannedSelection
name: planned
delay_weight: 10
repeat_weight: 0.5
label_weight: 1
