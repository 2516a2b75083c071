_target_: aptevs_flwr.scheduling.baselines.FpEVS
name: fpevs
share: 0.3  # The share of the connected vehicles that takes part.
