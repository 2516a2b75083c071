format: 1
seed: 0
out: null
data_dir: data
code_dirs: []
device: cpu
task:
  name: fmnist
  path: null
  mean:
  - 0.286
  std:
  - 0.353
  cycles_per_sample: 867804.0
  model_bits: 13504832.0
  cpu_hz: 1000000000.0
  block_hz: 180000.0
  upload_deadline_s: 5.0
  target: 0.85
  light_target: 0.84
  loss_delta: 0.1
model:
  _target_: aptevs_flwr.learning.models.Mlp
  name: mlp
  bits: null
  cycles_per_sample: null
  hidden: 2
partition:
  kind: classes
  classes: 5
  locality: 0.0
traffic:
  kind: poisson
  arrival_rate: 1.0
  speed_mean: 20.0
  speed_std: 3.0
  ramp_share: 0.0
  changes: []
road:
  edges: 3
  spacing_m: 300.0
  offset_m: 10.0
  sites: null
  radius_m: null
  handover: relay
  backhaul_bps: 50000000.0
  backhaul_power_w: 1.0
channel:
  noise_dbm_hz: -234.0
  noise_figure_db: 0.0
  upload_deadline_s: null
  follow_vehicle: false
  environment: umi
  sight: nlos
  shadowing: independent
  fading: true
  carrier_ghz: 3.5
  blocks: 4
  block_hz: 180000.0
fleet:
  samples: 40
  samples_spread: 0.0
  cpu_hz: 1000000000.0
  cpu_spread: 0.0
  capacitance: 1.0e-27
  power_dbm:
  - 20.0
  - 30.0
  reveal_labels: false
train:
  edge_rounds: 2
  epochs: 5
  steps: null
  charge_epochs: false
  batch_size: 20
  lr: 0.01
  lr_decay: 0.995
  engine: auto
  precision: fp32
  test_samples: null
cost:
  alpha:
  - 0.1
  - 0.5
  - 0.4
  beta: null
  adc_base: 100.0
stop:
  target: 0.84
  max_rounds: 3
  loss_delta: 0.1
  patience: 5
scheduler:
  _target_: aptevs_flwr.scheduling.aptevs.agent.AptEVS
  name: aptevs
  warm_start: null
  phases:
    stall_gain: 0.05
    stalls: 3
    consecutive_stalls: false
    initial_accuracy: 0.6
  reward:
    kind: short_term
    window: 4
    peak_includes_current: false
    offset: 1
    acar_level_weight: 0.5
    acar_penalty: -1
  exploration:
    phase_aware: true
    smallest:
    - 1
    - 1
    epsilon: 0.95
    epsilon_decay: 0.98
    epsilon_min: 0.01
    stable_steps: 5
    min_steps: 40
  dqn:
    hidden:
    - 4
    lr: 0.01
    discount: 0.9
    replay_size: 32
    batch_size: 16
    target_every: 4
    replay_newest: true
selection:
  _target_: aptevs_flwr.scheduling.policies.RandomSelection
  name: random
bandwidth:
  _target_: aptevs_flwr.scheduling.policies.EvenBandwidth
  name: even
frequency:
  _target_: aptevs_flwr.scheduling.policies.FullFrequency
  name: full
edge_rule:
  _target_: null
  name: fedavg
cloud_rule:
  _target_: null
  name: fedavg
runtime:
  kind: local
  workers: 1
  address: null
  peer_timeout_s: 60.0
  round_timeout_s: 3600.0
