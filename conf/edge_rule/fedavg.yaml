_target_: null
name: fedavg
