# What the allocation grants, or else full.
defaults: [full, _self_]
name: auto
