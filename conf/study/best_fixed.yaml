# Chooses each scenario's fixed pair for study=planner, on seeds that it does not report.
all: seed=range(100,103) scheduler=fixed
grids:
  - scenario=default,spacing200,spacing400,sparse,dense,slow,fast,steady,uneven scheduler.m=8 scheduler.n=1,2,3,4
  - scenario=default,spacing200,spacing400,sparse,dense,slow,fast,steady,uneven scheduler.m=6 scheduler.n=3
  - channel=physical scenario=default,spacing400,dense scheduler.m=8 scheduler.n=1,2,3,4
  - channel=physical scenario=default,spacing400,dense scheduler.m=6 scheduler.n=1
