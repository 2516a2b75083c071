_target_: aptevs_flwr.scheduling.vremfl.VremFl
name: vremfl
share: 0.3
fairness: 0.01  # The weight of having long not been chosen.
step_share: 1
