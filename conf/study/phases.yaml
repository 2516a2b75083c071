# Fig. 9: AptEVS without its phases.
all: seed=range(5)
grids:
  - scheduler=aptevs,aptevs_vanilla
