#!/bin/sh
# A pod's command. It finds or adds what the agent needs, and hands over to init.py.
trap 'exit 143' TERM INT QUIT HUP

find_python() {
  for python in python3 /usr/bin/python3 /opt/conda/bin/python3 python; do
    "$python" -c 'import ssl, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null && return
  done
}

has() { command -v "$1" >/dev/null; }

add() {
  if has apt-get; then
    apt-get -q update
    DEBIAN_FRONTEND=noninteractive apt-get -qy install --no-install-recommends "$@"
  elif has apk; then apk add --no-cache "$@"
  elif has dnf; then dnf -y install "$@"
  elif has microdnf; then microdnf -y install "$@"
  fi
}

unfit() {
  why="it could not be installed"
  [ "$(id -u)" = 0 ] || why="its user is not root, so none can be installed"
  echo "it has no $1, and $why. Use an image that has it." | tee /dev/termination-log
  exit 78
}

if [ "$(id -u)" = 0 ]; then
  has bash || add bash
  find_python || add python3 ca-certificates
fi
has bash || unfit bash
find_python || unfit "Python 3.9 or later"

if [ "${HOME:-/}" = / ] || ! [ -w "$HOME" ]; then
  export HOME="$SKYFARE_NODE_ROOT/home"
  mkdir -p "$HOME"
fi
# GKE puts the driver here, and leaves it to the image to look.
if [ -d /usr/local/nvidia/lib64 ]; then
  export PATH="$PATH:/usr/local/nvidia/bin" LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
fi

SKYFARE_AGENT_PYTHON=$(command -v "$python")
ln -sf "$("$python" -c 'import sys; print(sys.executable)')" "$SKYFARE_NODE_ROOT/python"  # for the tunnel's relay
export SKYFARE_AGENT_PYTHON SKYFARE_IN_CONTAINER=1 SKYFARE_AGENT_OWN_SYSTEM=1
exec "$python" -I -S "${0%/*}/init.py"
