# FpEVS's M and N, with the updates cut to their largest numbers.
defaults: [fpevs, _self_]
name: topk
implies: {compression: topk}
