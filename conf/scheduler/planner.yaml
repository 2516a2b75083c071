_target_: aptevs_flwr.scheduling.planner.agent.Planner
name: planner
choose_edges: false
