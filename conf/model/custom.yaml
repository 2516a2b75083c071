_target_: ???
name: null
bits: null
cycles_per_sample: null
