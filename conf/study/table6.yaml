# Table 6: three methods in nine scenarios.
all: seed=range(5)
grids:
  - scenario=default,spacing200,spacing400,sparse,dense,slow,fast,steady,uneven scheduler=aptevs,fpevs,pahevs
