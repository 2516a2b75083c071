defaults: [aptevs, _self_]
name: aptevs_acar
reward: {kind: acar}
