_target_: aptevs_flwr.scheduling.planner.joint.JointPlanner
name: planner_joint
hold: []  # The levers that it leaves as the paper has them.
