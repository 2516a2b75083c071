# All edges, and as many vehicles as are expected to meet a deadline.
defaults:
  - fpevs
  - _self_
  - override /selection@_global_.selection: fedcs
name: fedcs
share: 1
