defaults: [aptevs, _self_]
name: aptevs_ea
reward: {kind: exponential}
