# FpEVS's M and N, with the vehicles chosen by utility.
defaults:
  - fpevs
  - _self_
  - override /selection@_global_.selection: oort
name: oort
