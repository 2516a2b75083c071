_target_: aptevs_flwr.timeline.timings.Buffered
name: buffered
buffer: 2  # The updates that an edge waits for; at most 1,000.
refill: merge  # Whether seats are filled after a `merge`, or at each `arrival`.
mixing: 1  # The weight of a fresh update.
staleness_exponent: 0.5  # How quickly that weight falls with staleness.
merge: models  # Whether `models` or `changes` are merged.
