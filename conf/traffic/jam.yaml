# The whole road crawls for a while, and arrivals queue up at its entrance.
defaults: [poisson, _self_]
changes:
  - {at_s: 40, rate_factor: 1, speed_factor: 0.15}
  - {at_s: 140, rate_factor: 1, speed_factor: 1}
