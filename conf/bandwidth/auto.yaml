# What the allocation grants, or else even.
defaults: [even, _self_]
name: auto
