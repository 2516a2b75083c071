# A joint scheduler's own, or else simple.
defaults: [simple, _self_]
name: auto
