# @package _global_
# The paper's CNNs and targets: hours per run on a CPU.
defaults:
  - override /model: cnn
stop: {max_rounds: 1000}
