defaults: [ray, _self_]
kind: processes
