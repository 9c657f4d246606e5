"""Two lab servers that boot, as someone might have them: an ordinary account with a noisy login, and no route out.

Only `front` can be reached from here, so it is also the jump host of `back`.
"""

import subprocess
import threading
from dataclasses import replace

import asyncssh

from providers.base import Connection
from providers.records import Records
from tests.machines.machine import Machine
from tests.services import eventually, free_port
from tests.standins.gpus import gpu_list, nvidia_smi

HOME = "/home/alice"
JOBS = f"{HOME}/.skyfare-jobs"
GPUS = {"front": ["A100"] * 4, "back": ["A100"] * 4 + ["T4", "odd"]}
ADDRESSES = {"front": "10.1.0.1", "back": "10.1.0.2"}
BASHRC = 'echo "Welcome to the lab"; printf "no newline" >&2; export CUDA_VISIBLE_DEVICES=7 FROM_BASHRC=yes\n'
SET_UP = f"""useradd --create-home --shell /bin/bash --password '*' alice
install -d -o alice -m 700 {HOME}/.ssh
install -o alice /srv/authorized_keys {HOME}/.ssh/authorized_keys
install -o alice /srv/bashrc {HOME}/.bashrc
echo 'alice ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/alice
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
systemctl reset-failed; systemctl restart ssh"""
# It stands in front of Python while a fault is wanted.
FAULTY_PYTHON = """#!/bin/sh
[ "$1" = -IS ] || exec /usr/bin/python3 "$@"
program=$(cat)
case $program in *'{request}'*) {fault} ;; esac
printf %s "$program" | /usr/bin/python3 "$@"
"""
FAULTS = {"lost-reply": ('"start": {"', "exec >/dev/null"), "terminate": ('"end": ["', "exit 1")}


class Lab:
    """It has the controls of the stand-in clouds, for the contract suite."""

    name = "ssh"
    installation = "contract"

    def __init__(self, folder):
        key = asyncssh.generate_private_key("ssh-ed25519")
        self.key, self.port, self.records = key.export_private_key().decode(), free_port(), Records()
        self.machines = {name: Machine(folder / name) for name in GPUS}
        self.front, self.back = self.machines.values()
        for name, machine in self.machines.items():
            machine.write("/etc/hostname", f"{name}\n")
            machine.write("/etc/hosts", f"127.0.0.1 localhost {name}\n")
            machine.write("/etc/cloud/cloud-init.disabled", "")
            machine.write("/etc/ssh/sshd_config.d/lab.conf", "Banner /etc/issue\n")
            machine.write("/etc/systemd/system/ssh.service.d/lab.conf", "[Unit]\nStartLimitIntervalSec=0\n")
            # A user's own systemd would start and stop with each poll, which is most of these tests' cost.
            machine.write("/etc/systemd/system/user@.service", "")
            machine.write("/srv/authorized_keys", key.export_public_key().decode())
            machine.write("/srv/bashrc", BASHRC)
            machine.write("/usr/bin/nvidia-smi", nvidia_smi("/srv/nvidia"), 0o755)
            machine.write("/srv/nvidia/gpus", gpu_list(name, GPUS[name]))
            machine.write("/srv/nvidia/users", "")
        self._join()
        self.front.network.let_in(self.port, 22)
        self.jump = f"alice@127.0.0.1:{self.port}"
        self.hosts = [f"front={self.jump}", f"back=alice@{ADDRESSES['back']}"]
        self.settings = {"hosts": self.hosts, "jumps": {"back": self.jump}, "rate": 8}

    def __enter__(self):
        for machine in self.machines.values():
            machine.start()
        for machine in self.machines.values():
            machine.until_booted().run(SET_UP)
        return self

    def __exit__(self, *_):
        for machine in self.machines.values():
            machine.close()

    def connection(self, **settings):
        given = Connection(self.name, self.installation, {"key": self.key}, self.settings | settings)
        return replace(given, account="lab", records=self.records)

    def use(self, *gpus):
        """Someone else's processes take these GPUs, such as `front-0`, and leave the others."""
        for name, machine in self.machines.items():
            machine.write("/srv/nvidia/users", "".join(f"GPU-{gpu}\n" for gpu in gpus if gpu.startswith(name)))

    def limit(self, machines):
        self.use(*[f"{name}-{index}" for index in range(4) for name in GPUS][machines:])

    def fail(self, fault, times):
        request, action = FAULTS[fault]
        for machine in self.machines.values():
            machine.write("/usr/local/bin/python3", FAULTY_PYTHON.format(request=request, fault=action), 0o755)
            if not times:
                machine.path("/usr/local/bin/python3").unlink()

    def alive(self, *hosts):
        """The folders of nodes."""
        return [folder for name in hosts or GPUS for folder in self.machines[name].path(JOBS).glob("*/*")]

    def leftovers(self):
        """Anything of a job's: a folder, a link in /tmp or a process."""
        found = []
        for machine in self.machines.values():
            found += [*machine.path(HOME).glob(".skyfare*"), *machine.path("/tmp").glob("skyfare*")]
            for process in machine.path("/proc").glob("[0-9]*"):
                found += [process] * _is_a_jobs(process)
        return found

    def reset(self):
        self.fail("terminate", 0)
        self.use()
        self.records = Records()
        if self.leftovers():
            for machine in self.machines.values():
                machine.run(f"pkill -KILL -u alice || true; rm -rf {JOBS} /tmp/skyfare*")
            eventually(lambda: not self.leftovers())

    def _join(self):
        other = self.back.network.inside(threading.get_native_id)
        first = {"front": f"link add lan type veth peer name lan netns {other}\n", "back": ""}
        for name, machine in self.machines.items():
            lines = f"{first[name]}link del eth0\naddress add {ADDRESSES[name]}/24 dev lan\nlink set lan up\n"
            machine.network.inside(subprocess.run, ["ip", "-batch", "-"], input=lines, text=True, check=True)


def _is_a_jobs(process):
    try:
        return b"SKYFARE_NODE_NAME" in (process / "environ").read_bytes() or "warden" in (process / "comm").read_text()
    except OSError:
        return False
