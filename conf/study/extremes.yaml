# Where planning may not pay: short runs, few choices, and the extremes of data and fleet.
all: seed=range(5) scheduler=fpevs,planner,planner_full
grids:
  - stop.target=0.75
  - road.edges=2
  - traffic.arrival_rate=0.1
  - partition=iid
  - partition.classes=2
  - train.edge_rounds=1
  - fleet.cpu_spread=0.5
