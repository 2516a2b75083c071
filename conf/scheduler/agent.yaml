# A policy that was trained in one of the environments, with their usual observation and action.
_target_: aptevs_flwr.Agent
name: agent
sb3_file: ???  # A policy that Stable-Baselines3 stored.
