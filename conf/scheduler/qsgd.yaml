# FpEVS's M and N, with the updates rounded at random.
defaults: [fpevs, _self_]
name: qsgd
implies: {compression: qsgd}
