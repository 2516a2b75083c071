_target_: aptevs_flwr.scheduling.literature.UtilitySelection
name: oort
explore: 0.9
explore_decay: 0.98
explore_min: 0.2
straggler_penalty: 2
