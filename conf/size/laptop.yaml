# @package _global_
# The light model: the values in config.yaml.
