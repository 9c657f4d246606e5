"""A pod's container, for the stand-in kubelet: its own processes, files and network, on the host's /usr.

Its network has only a loopback, so whatever reaches the server has come through the tunnel.
"""

import base64
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

# Each image is a script that changes the root, in which it starts. /usr/local is empty and writable.
NO_PYTHON = "for each in usr/bin/python3.*[0-9]; do mount --bind /dev/null $each; done\n"
APT = """cp -L /usr/bin/python3 usr/local/hidden
printf '#!/bin/sh\\ncase $* in *python3*) cp /usr/local/hidden /usr/local/bin/python3;; esac\\n' > usr/local/bin/apt-get
chmod +x usr/local/bin/apt-get
"""
IMAGES = {"python:3.12": "", "bare": APT + NO_PYTHON, "registry.example/private": ""}
ROOT = """set -e
ip link set lo up
mkdir -p usr etc/alternatives dev proc tmp root run var/tmp
chmod 1777 tmp
for each in bin sbin lib lib64; do ln -s usr/$each $each; done
mount --bind -o ro /usr usr
mount --bind -o ro /etc/alternatives etc/alternatives
mount -t tmpfs -o mode=755 none usr/local
mkdir usr/local/bin
printf 'root:*:0:0::/root:/bin/bash\\nsshd:*:100:65534::/run/sshd:/bin/false\\n' > etc/passwd
printf 'root:x:0:\\ntty:x:5:\\n' > etc/group
echo '127.0.0.1 localhost' > etc/hosts
for each in null zero urandom; do touch dev/$each; mount --bind /dev/$each dev/$each; done
ln -s /proc/self/fd dev/fd
touch dev/termination-log
chmod 666 dev/termination-log
mount -t proc none proc
"""


class Container:
    def __init__(self, folder, pod, secrets, claims):
        self.root, spec = Path(folder, pod["metadata"]["name"]), pod["spec"]
        container, volumes = spec["containers"][0], {each["name"]: each for each in spec["volumes"]}
        self.root.mkdir(parents=True)
        script = ROOT + IMAGES[container["image"]]
        for mount in container["volumeMounts"]:
            place, volume = self.root / mount["mountPath"][1:], volumes[mount["name"]]
            place.mkdir(parents=True, exist_ok=True)
            if "secret" in volume:
                for item in volume["secret"]["items"]:
                    data = secrets(volume["secret"]["secretName"])[item["key"]]
                    (place / item["path"]).write_bytes(base64.b64decode(data))
            elif "persistentVolumeClaim" in volume:
                source = claims[volume["persistentVolumeClaim"]["claimName"]]
                script += f"mount --bind -o {'ro' if mount.get('readOnly') else 'rw'} {source} {place}\n"
            elif volume["emptyDir"].get("medium") == "Memory":
                script += f"mount -t tmpfs none {place}\n"
            else:
                place.chmod(0o777)
        self.user = spec.get("securityContext", {}).get("runAsUser", 0)
        self.variables = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/" if self.user else "/root"}
        self.variables |= {each["name"]: each.get("value", pod["status"]["podIP"]) for each in container["env"]}
        script += f"exec chroot --userspec={self.user}:0 . {shlex.join(container['command'])}"
        self.log = self.root.with_suffix(".log")
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                ["unshare", "--pid", "--mount", "--net", "--fork", "--kill-child", "sh", "-c", script],
                cwd=self.root, env=self.variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip

    @property
    def first(self):
        """Its process 1, by the host's numbers, once that runs the pod's command."""
        with suppress(psutil.Error, IndexError, OSError):
            child = psutil.Process(self.process.pid).children()[0]
            return child.pid if os.path.samefile(f"/proc/{child.pid}/root", self.root) else None

    def signal(self, number=signal.SIGKILL):
        with suppress(psutil.Error, IndexError):
            psutil.Process(self.process.pid).children()[0].send_signal(number)

    def exec(self, command):
        enter = ["nsenter", f"--target={self.first}", "--pid", "--mount", "--net", "--root", "--wd", f"-S{self.user}"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([*enter, *command], env=self.variables, bufsize=0, **pipes)

    def last_words(self):
        return (self.root / "dev/termination-log").read_text() or self.log.read_text()[-2000:]
