# @package _global_
traffic: {speed_mean: 10}
