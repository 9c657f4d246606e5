# From the repository's root:
#   skyfare sweep examples/sweep/task.yaml --cloud cheapest --grid LR=0.003,0.02,0.1,2 HIDDEN=2,16
# Add `--minimize val_loss --halve-from 20` to stop paying for the runs that trail.
name: curve
experiment: curve-fit
model_family: mlp
fallback: auto-upgrade

resources:
  accelerators: A100:8

workdir: examples/sweep

envs:
  LR: 0.02
  HIDDEN: 16
  STEPS: 600

metrics:
  step: 'step=(\d+)'
  val_loss: 'val_loss=(\S+)'

run: python3 train.py
