defaults: [aptevs, _self_]
name: aptevs_vanilla
exploration: {phase_aware: false}
