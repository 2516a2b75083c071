# The planners where they were not tuned. Run it in a checkout, which holds the trace.
all: seed=range(5) scheduler=aptevs,fpevs,planner,planner_full
grids:
  - task=mnist
  - partition=dirichlet
  - cost.alpha=[0.8,0.1,0.1],[0.1,0.1,0.8]
  - traffic=rush_hour
  - traffic=trace traffic.file=examples/motorway/trace.xml.gz traffic.at_end=loop
