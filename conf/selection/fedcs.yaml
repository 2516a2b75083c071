_target_: aptevs_flwr.scheduling.literature.DeadlineSelection
name: fedcs
deadline_factor: 1.2
