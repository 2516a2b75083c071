# @package _global_
# Table 2: the values in config.yaml.
