# The paper's CNN. With five local steps, charged as five epochs, it learns at the paper's pace.
all: seed=range(3) model=cnn train.steps=5 train.charge_epochs=true
grids:
  - scheduler=aptevs,fpevs,pahevs,planner,planner_full
