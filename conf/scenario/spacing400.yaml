# @package _global_
road: {spacing_m: 400}
