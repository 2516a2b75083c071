# The planners with thermal noise, against the fixed pair that study=best_fixed ranks first.
all: seed=range(5) channel=physical scenario=default,spacing400,dense
grids:
  - scheduler=planner,planner_full
  - scheduler=fixed scheduler.name=best_fixed scheduler.m=8 scheduler.n=1
