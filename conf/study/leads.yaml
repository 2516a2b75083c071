# Why the paper may have found otherwise: a decision every edge round, and slower learning.
all: seed=range(5) scheduler=aptevs,fpevs,pahevs stop.max_rounds=1500
grids:
  - train.edge_rounds=1
  - train.steps=5 train.charge_epochs=true stop.target=0.81
  - train.edge_rounds=1 train.lr=0.002 stop.target=0.8 scenario=default,slow
