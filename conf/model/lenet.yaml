_target_: aptevs_flwr.learning.models.reference.lenet
name: lenet
bits: null
cycles_per_sample: null
