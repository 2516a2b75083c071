# A joint scheduler's own, or else random.
defaults: [random, _self_]
name: auto
