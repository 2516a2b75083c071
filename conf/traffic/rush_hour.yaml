# Arrivals triple and everyone slows, then the road empties.
defaults: [poisson, _self_]
changes:
  - {at_s: 20, rate_factor: 3, speed_factor: 0.8}
  - {at_s: 120, rate_factor: 0.5, speed_factor: 1}
