# From the repository's root: skyfare launch examples/lightning/task.yaml
name: lightning
workdir: examples/lightning
fallback: auto-upgrade

resources:
  accelerators: A100:8

envs:
  STEPS: 320
  PAUSE: 0.1

setup: |
  if ! python3 -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' lightning numpy; then
    python3 -m venv ~/venv
    ~/venv/bin/pip install --quiet torch==2.13.0 numpy lightning
  fi

run: |
  export PATH="$HOME/venv/bin:$PATH"
  python3 train.py
