# aptevs run -m --config examples/own_study.yaml scheduler=aptevs,my_scheduler.Widening seed=0,1,2
# Paths and code are found beside this file.
traffic: {kind: trace, file: motorway/trace.xml.gz, at_end: loop}
channel: physical
model: my_model.SmallNet
train: {steps: 10}
stop: {target: 0.75}
