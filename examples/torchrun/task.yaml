# From the repository's root: skyfare launch examples/torchrun/task.yaml
name: torchrun
workdir: examples/torchrun
num_nodes: 2
fallback: auto-upgrade

resources:
  accelerators: A100:8

envs:
  STEPS: 320
  PAUSE: 0.1

setup: |
  if ! python3 -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' torch numpy; then
    python3 -m venv ~/venv
    ~/venv/bin/pip install --quiet torch==2.13.0 numpy
  fi

run: |
  export PATH="$HOME/venv/bin:$PATH"
  # A port of this attempt's own, because sandbox nodes share a host.
  port=$((20000 + $(echo "$SKYFARE_RUN $SKYFARE_ATTEMPT" | cksum | cut -d' ' -f1) % 10000))
  python3 -m torch.distributed.run --nnodes "$SKYFARE_NUM_NODES" --node-rank "$SKYFARE_NODE_RANK" --nproc-per-node 1 \
    --master-addr "$(echo "$SKYFARE_NODE_IPS" | head -n1)" --master-port "$port" train.py
