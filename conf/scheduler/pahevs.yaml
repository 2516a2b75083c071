# Its first phase ends as AptEVS's does (docs/model.md).
_target_: aptevs_flwr.scheduling.baselines.PahEVS
name: pahevs
shares: [0.2, 0.3, 0.5]  # That share in each of the three phases.
final_margin: 0.03  # How far below the target the final phase begins.
phases:
  stall_gain: 0.05  # δ
  stalls: 3  # K1
  consecutive_stalls: false
  initial_accuracy: 0.6  # A_ITP
