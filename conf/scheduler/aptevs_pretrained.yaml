_target_: aptevs_flwr.scheduling.aptevs.pretrained.Pretrained
name: aptevs_pretrained
networks_file: null  # A file that `aptevs pretrain` wrote, in place of ours.
