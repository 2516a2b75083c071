_target_: aptevs_flwr.scheduling.baselines.PahEVS
name: pahevs
shares: [0.2, 0.3, 0.5]  # ITP, MTP, FTP
final_margin: 0.03
phases:
  stall_gain: 0.05  # δ
  stalls: 3  # K1
  consecutive_stalls: false
  initial_accuracy: 0.6  # A_ITP
