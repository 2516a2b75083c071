_target_: aptevs_flwr.learning.transforms.compression.TopK
name: topk
share: 0.05
bits: 32
error_feedback: true
