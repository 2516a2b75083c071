# FpEVS's M and N, with the updates merged from a buffer.
defaults: [fpevs, _self_]
name: fedbuff
implies: {timing: fedbuff}
