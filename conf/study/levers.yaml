# planner_full with each of its levers held back in turn.
all: seed=range(5) channel=paper,physical scenario=default,spacing400,dense
grids:
  - scheduler=planner,planner_full
  - scheduler=planner_full scheduler.choose_edges=false
  - scheduler=planner_full selection=random
  - scheduler=planner_full bandwidth=even
  - scheduler=planner_full frequency=full
  - scheduler=planner_full fleet.reveal_labels=true
