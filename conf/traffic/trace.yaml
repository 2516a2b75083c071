kind: trace
file: ???
coordinates: auto
location: null
start_s: 0
at_end: error
