defaults: [ray, _self_]
kind: local
