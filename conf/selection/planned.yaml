_target_: aptevs_flwr.scheduling.planner.levers.PlannedSelection
name: planned
delay_weight: 10
repeat_weight: 3
label_weight: 1
