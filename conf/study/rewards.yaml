# Fig. 7 and 8: AptEVS with other rewards.
all: seed=range(5)
grids:
  - scheduler=aptevs,aptevs_a,aptevs_ea,aptevs_adc,aptevs_acar
