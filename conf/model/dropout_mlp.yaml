_target_: aptevs_flwr.learning.models.reference.dropout_mlp
name: dropout_mlp
bits: null
cycles_per_sample: null
