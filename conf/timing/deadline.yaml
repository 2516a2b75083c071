_target_: aptevs_flwr.timeline.timings.Deadline
name: deadline
deadline_s: 2  # The longest that an edge round lasts.
late: drop  # Whether to `drop` late work, or to `carry` it on.
staleness_exponent: 0.5
merge: models
