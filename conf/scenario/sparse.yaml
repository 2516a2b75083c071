# @package _global_
traffic: {arrival_rate: 0.6}
