# All that Hydra's launchers compose. Each job reads its settings from its folder.
defaults:
  - _self_
  - override hydra/launcher: joblib
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

job: null

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    subdir: ${job}
