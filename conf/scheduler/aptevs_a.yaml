defaults: [aptevs, _self_]
name: aptevs_a
reward: {kind: accuracy}
