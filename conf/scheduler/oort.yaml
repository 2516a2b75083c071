# FpEVS's M and N, with the vehicles chosen by utility.
defaults: [fpevs, _self_]
name: oort
implies: {selection: oort}
