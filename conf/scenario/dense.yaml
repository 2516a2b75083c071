# @package _global_
traffic: {arrival_rate: 1.4}
