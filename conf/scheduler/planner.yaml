_target_: aptevs_flwr.scheduling.planner.agent.Planner
name: planner
choose_edges: false  # Whether it takes the busiest M edges, and not the first.
