# Other faithful readings of AptEVS, one change each, on seeds that no table reports.
all: seed=range(100,105)
grids:
  - scheduler=aptevs
  - scheduler.phases.consecutive_stalls=true
  - scheduler.exploration.smallest=[2,2]
  - scheduler.reward.offset=0
  - scheduler.reward.peak_includes_current=true
  - scheduler.dqn.replay_newest=false
