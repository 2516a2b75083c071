# Selection in the manner of FedCS and of Oort.
all: seed=range(5) channel=paper,physical
grids:
  - scheduler=fpevs,fedcs,oort,planner,planner_full
