# All edges, and as many vehicles as are expected to meet a deadline.
defaults: [fpevs, _self_]
name: fedcs
share: 1
implies: {selection: fedcs}
