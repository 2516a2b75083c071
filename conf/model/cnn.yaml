# The paper's CNN for the task.
_target_: aptevs_flwr.learning.models.networks.paper_cnn
name: cnn
bits: null
cycles_per_sample: null
