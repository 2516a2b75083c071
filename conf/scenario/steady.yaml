# @package _global_
traffic: {speed_std: 1}
