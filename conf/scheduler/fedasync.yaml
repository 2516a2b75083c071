# FpEVS's M and N, with the updates merged one by one as they arrive.
defaults: [fpevs, _self_]
name: fedasync
implies: {timing: fedasync}
