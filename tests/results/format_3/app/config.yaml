format: 3
seed: 0
method: null
out: null
data_dir: /tmp/data
code_dirs:
- /tmp/f3/own
- /tmp/f3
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
  private: []
  hidden: 64
partition:
  kind: classes
  disjoint: false
  classes: 5
  locality: 0.0
traffic:
  kind: ring
  vehicles: 4
  speed_mean: 20.0
  speed_std: 3.0
road:
  edges: 2
  spacing_m: 300.0
  offset_m: 10.0
  sites: null
  sites_box: null
  sites_where: null
  sites_in: auto
  sites_reading: null
  radius_m: null
  handover: relay
  backhaul_bps: 50000000.0
  backhaul_power_w: 1.0
channel:
  blocks: 20
  block_hz: 180000.0
  upload_deadline_s: null
  noise_dbm_hz: -234.0
  noise_figure_db: 0.0
  follow_vehicle: false
  environment: umi
  sight: nlos
  shadowing: independent
  fading: true
  carrier_ghz: 3.5
  protocol_overhead: 0.0
fleet:
  samples: 200
  samples_spread: 0.0
  cpu_hz: 1000000000.0
  cpu_spread: 0.0
  capacitance: 1.0e-27
  power_dbm:
  - 20.0
  - 30.0
  reveal_labels: false
  devices: null
  battery_j: null
  receive_w: 0.0
  idle_w: 0.0
train:
  edge_rounds: 1
  epochs: 1
  steps: null
  charge_epochs: false
  batch_size: 20
  lr: 0.1
  lr_decay: 0.995
  engine: auto
  precision: fp32
  fused: true
  test_samples: null
  validation_share: 0.0
cost:
  alpha:
  - 0.1
  - 0.5
  - 0.4
  beta: null
  adc_base: 100.0
stop:
  target: 0.999
  max_rounds: 2
  max_time_s: null
  max_energy_j: null
  loss_delta: 0.1
  patience: 5
scheduler:
  _target_: aptevs_flwr.scheduling.baselines.Fixed
  name: fixed
  m: 2
  n: 2
timing:
  _target_: aptevs_flwr.timeline.timings.Sync
  name: sync
selection:
  _target_: aptevs_flwr.scheduling.policies.RandomSelection
  name: random
allocation:
  _target_: aptevs_flwr.Allocation
  name: simple
bandwidth:
  _target_: aptevs_flwr.scheduling.policies.EvenBandwidth
  name: even
frequency:
  _target_: aptevs_flwr.scheduling.policies.FullFrequency
  name: full
compression:
  _target_: aptevs_flwr.learning.compression.Qsgd
  name: none
download_compression:
  _target_: null
  name: none
privacy:
  _target_: null
  name: none
attack:
  _target_: null
  name: none
evaluation:
  _target_: aptevs_flwr.learning.judging.Central
  name: central
optimizer:
  _target_: torch.optim.SGD
  name: sgd
  momentum: 0
  weight_decay: 0
objective:
  _target_: aptevs_flwr.learning.objectives.Classification
  name: classification
correction:
  _target_: null
  name: none
transform:
  _target_: null
  name: none
vehicle:
  _target_: stepping:client
  name: null
  folder: /tmp/f3/own
callback:
  _target_: null
  name: none
edge_rule:
  _target_: null
  name: fedavg
cloud_rule:
  _target_: null
  name: fedavg
cloud_mixing: 1.0
keep_edge_rule: false
runtime:
  kind: local
  workers: null
  address: null
  peer_timeout_s: 60.0
  round_timeout_s: 3600.0
  absent_edges: skip
