# The planners against AptEVS, FpEVS and the fixed pair that study=best_fixed ranks first.
all: seed=range(5)
grids:
  - scenario=default,spacing200,spacing400,sparse,dense,slow,fast,steady,uneven scheduler=planner,planner_full,aptevs,fpevs
  - scenario=default,spacing200,spacing400,sparse,dense,slow,fast,steady,uneven scheduler=planner_full fleet.reveal_labels=true
  - scheduler=fixed scheduler.name=best_fixed scheduler.m=8 scheduler.n=1 scenario=spacing200,spacing400,sparse,fast
  - scheduler=fixed scheduler.name=best_fixed scheduler.m=8 scheduler.n=2 scenario=default,slow,steady,uneven
  - scheduler=fixed scheduler.name=best_fixed scheduler.m=8 scheduler.n=3 scenario=dense
