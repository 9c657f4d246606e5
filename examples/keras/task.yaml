# From the repository's root: skyfare launch examples/keras/task.yaml
name: keras
workdir: examples/keras
fallback: auto-upgrade

resources:
  accelerators: A100:8

envs:
  STEPS: 320
  PAUSE: 0.1

setup: |
  if ! python3 -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' keras tensorflow; then
    if nvidia-smi >/dev/null 2>&1; then build='tensorflow[and-cuda]'; else build=tensorflow-cpu; fi
    python3 -m venv ~/venv
    ~/venv/bin/pip install --quiet "$build" keras
  fi

run: |
  export PATH="$HOME/venv/bin:$PATH"
  python3 train.py
