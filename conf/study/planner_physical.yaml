# The planners with thermal noise, against the fixed pair that study=best_fixed ranks first.
all: seed=range(5) channel=physical
grids:
  - scheduler=planner,planner_full scenario=default,spacing400,dense
  - scheduler=planner_full fleet.reveal_labels=true scenario=default,spacing400,dense
  - scheduler=fixed scheduler.name=best_fixed scheduler.m=8 scheduler.n=1 scenario=default,spacing400
  - scheduler=fixed scheduler.name=best_fixed scheduler.m=6 scheduler.n=1 scenario=dense
