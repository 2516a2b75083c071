_target_: aptevs_flwr.scheduling.literature.DeadlineSelection
name: fedcs
deadline_factor: 1.2  # Its deadline, over the median vehicle's time.
asked: 0.1  # The share of its vehicles that an edge asks first.
