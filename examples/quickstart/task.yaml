# From the repository's root: skyfare launch --cloud cheapest examples/quickstart/task.yaml
name: quickstart
experiment: quickstart
model_family: mlp
fallback: auto-upgrade

resources:
  accelerators: A100:8

workdir: examples/quickstart

envs:
  STEPS: 120

run: python3 train.py
