# Table 4: the best fixed pair in each environment.
all: seed=range(5) scheduler=fixed scheduler.m=2,4,6,8 scheduler.n=2,4,6,8
grids:
  - scenario=default,spacing200,spacing400,sparse,dense,slow,fast,steady,uneven
  - partition.classes=2
  - partition=dirichlet partition.concentration=0.6,0.4
