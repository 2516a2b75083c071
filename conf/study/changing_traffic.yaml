# A rush hour and a jam.
all: seed=range(5)
grids:
  - traffic=rush_hour,jam scheduler=aptevs,fpevs,pahevs
