# FpEVS's M and N, with the updates corrected by control variates.
defaults: [fpevs, _self_]
name: scaffold
implies: {correction: scaffold}
