# Add fleet.reveal_labels=true to let it see the vehicles' label shares too.
defaults:
  - planner
  - _self_
  - override /selection@_global_.selection: planned
  - override /bandwidth@_global_.bandwidth: balanced
  - override /frequency@_global_.frequency: paced
name: planner_full
choose_edges: true
