# Add fleet.reveal_labels=true to let it see the vehicles' label shares too.
defaults: [planner, _self_]
name: planner_full
choose_edges: true
implies: {selection: planned, bandwidth: balanced, frequency: paced}
