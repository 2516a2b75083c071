# Table 5, and our readings where the paper is silent (docs/model.md).
_target_: aptevs_flwr.scheduling.aptevs.agent.AptEVS
name: aptevs
warm_start: null  # An AptEVS run's folder or checkpoint, whose network it starts from.
phases:
  stall_gain: 0.05  # δ
  stalls: 3  # K1
  consecutive_stalls: false
  initial_accuracy: 0.6  # A_ITP
reward:
  kind: short_term
  window: 4  # R^cycle
  peak_includes_current: false
  offset: 1
  acar_level_weight: 0.5  # μ1
  acar_penalty: -1  # r1, in costs of the reference round
exploration:
  phase_aware: true
  smallest: [1, 1]
  epsilon: 0.95
  epsilon_decay: 0.98
  epsilon_min: 0.01
  stable_steps: 5  # K2
  min_steps: 40  # t_min
  stable_when: greedy_stands  # what k2 counts; best_is_chosen is Algorithm 2 as printed
dqn:
  hidden: [128, 64]
  lr: 0.01
  discount: 0.9
  replay_size: 32
  batch_size: 16
  target_every: 4  # J
  replay_newest: true
