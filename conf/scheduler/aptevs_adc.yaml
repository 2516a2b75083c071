defaults: [aptevs, _self_]
name: aptevs_adc
reward: {kind: adc}
