# Fig. 6: three methods on three tasks.
all: seed=range(5)
grids:
  - task=mnist,fmnist,cifar10 scheduler=aptevs,fpevs,pahevs
