"""What the four stand-in clouds share: a loopback server, machines that run their boot script, and faults.

A machine is a process tree in a temporary folder. Its PATH starts with stubs for the programs that would change the
host, and its metadata service is on the stand-in's own port.
"""

import csv
import email
import json
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from xml.sax.saxutils import escape

import psutil
from werkzeug import Request, Response
from werkzeug.http import http_date
from werkzeug.serving import WSGIRequestHandler, make_server

from providers.base import Connection
from tests import needs

HOST_PROGRAMS = ("shutdown", "poweroff", "halt", "reboot", "systemctl", "systemd-run", "apt-get", "sudo")


class Refusal(Exception):
    def __init__(self, status, code, message, headers=None):
        self.status, self.code, self.message, self.headers = status, code, message, headers or {}


@dataclass
class Vm:
    id: str
    name: str
    zone: str
    tags: dict
    spot: bool
    scripts: dict  # by name
    request: dict  # as it was sent
    state: str = "running"  # running, stopped or gone
    notice_at: float | None = None  # when a reclaim under way will end it
    reclaimed: bool = False
    visible_at: float = 0
    marker: str = field(default_factory=lambda: uuid.uuid4().hex)
    process: subprocess.Popen | None = None


class Quiet(WSGIRequestHandler):
    def log(self, *args):
        pass


class Cloud:
    """Set `faults[name] = times` for: stock-out, quota, throttle, lost-reply, terminate, broken-page, signals.

    `capacity` is how many more machines there are, `launches` can be cleared to hold a launch mid-call,
    `late_by` hides new machines from reads for so many seconds, and `denied` takes permissions away.
    """

    name = ""
    routes = ()  # (method, path pattern, handler's name)

    def __init__(self, root=None):
        self.root = root  # without one, machines do not boot
        self.vms, self.faults, self.calls, self.denied = {}, Counter(), Counter(), set()
        self.capacity, self.late_by = 100, 0
        self.launches, self.launch_arrived = threading.Event(), threading.Event()
        self.launches.set()
        self.lock = threading.RLock()
        self.installation = uuid.uuid4().hex[:8]
        self.objects, self.on_boot = {}, lambda vm: None
        self.gpus = gpus_of  # how many a machine's driver finds; with none, there is no driver
        self.server = make_server("127.0.0.1", 0, self.wsgi, threaded=True, request_handler=Quiet)
        self.url = f"http://127.0.0.1:{self.server.port}"
        self.settings = {"endpoint": self.url, "regions": list(self.regions), "settle_seconds": 2}
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.launches.set()
        self.server.shutdown()
        self.server.server_close()
        for vm in self.vms.values():
            self.power_off(vm)

    def connection(self, credentials=None, **settings):
        return Connection(self.name, self.installation, credentials or self.credentials, self.settings | settings)

    def connection_to(self, url, region):
        return self.connection(endpoint=url, regions=[region])

    def alive(self, *, visible=False):
        now = time.time() if visible else float("inf")
        return [vm for vm in list(self.vms.values()) if vm.state != "gone" and vm.visible_at <= now]

    def leftovers(self):
        """Every machine, disk and address that would still be billed."""
        return [vm.name for vm in self.alive()] + self.parts()

    def parts(self):
        return []

    def fail(self, fault, times):
        self.faults[fault] = times

    def limit(self, machines):
        self.capacity = machines

    def notify(self, vm, seconds):
        vm.notice_at = time.time() + seconds

    def reclaim(self, vm):
        with self.lock:
            vm.reclaimed = True
            self.take_back(vm)

    def due(self, fault):
        if self.faults[fault] > 0:
            self.faults[fault] -= 1
            return True
        return False

    def has_room(self, count):
        return not self.due("stock-out") and self.capacity >= count

    def add(self, **fields):
        vm = Vm(**fields, visible_at=time.time() + self.late_by)
        self.vms[vm.id] = vm
        self.capacity -= 1
        self.boot(vm)
        return vm

    def end(self, vm, state="gone"):
        vm.state = state
        self.power_off(vm)

    def boot(self, vm):
        vm.state = "running"
        self.on_boot(vm)
        if not self.root:
            return
        folder = Path(self.root, self.name, vm.id)
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        for program in HOST_PROGRAMS:
            (folder / "bin" / program).write_text(f'#!/bin/sh\necho "{program} $*" >> {folder}/host-commands\nexit 1\n')
            (folder / "bin" / program).chmod(0o755)
        if count := self.gpus(vm):
            (folder / "driver").mkdir(exist_ok=True)
            (folder / "driver/nvidia-smi").write_text(nvidia_smi(count))
            (folder / "driver/nvidia-smi").chmod(0o755)
        assert not vm.scripts["skyfare"] or "SKYFARE_NODE_ROOT" in vm.scripts["skyfare"], "it would change the host"
        (folder / "boot").write_text(vm.scripts["skyfare"])
        environment = {
            "PATH": f"{folder}/bin:{self.root}/bin:{folder}/driver:{Path(sys.executable).parent}:/usr/bin:/bin",
            "HOME": str(folder),
            "STANDIN_VM": vm.marker,
            "SKYFARE_NODE_ROOT": str(folder / "root"),
            "SKYFARE_METADATA_URL": f"{self.url}/vm/{vm.id}",
            "SKYFARE_NODE_ADDRESS": "127.0.0.1",
            "SKYFARE_AGENT_GPU_SECONDS": "0",
        }
        with (folder / "console").open("ab") as console:
            vm.process = subprocess.Popen(
                ["bash", "boot"], cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=console,
                stderr=console, start_new_session=True,
            )  # fmt: skip

    def power_off(self, vm):
        """Kills what this machine started, which its marker finds even after it has left the process tree."""
        while vm.process and (marked := [each for each in psutil.process_iter() if _marker(each) == vm.marker]):
            for process in marked:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.02)
        if vm.process:
            vm.process.wait()
            vm.process = None

    def wsgi(self, environ, start_response):
        request = Request(environ)
        request.get_data()
        launching = self.is_launch(request)
        if launching:
            self.launch_arrived.set()
            self.launches.wait()
        with self.lock:
            try:
                if match := re.fullmatch("/vm/([^/]+)(/.*)", request.path):
                    reply = self.metadata(request, self.vms[match[1]], match[2])
                else:
                    reply = self.answer(request)
            except Refusal as refusal:
                reply = self.refuse(request, refusal)
            if launching and self.due("lost-reply"):
                environ["werkzeug.socket"].shutdown(2)
        return (reply if isinstance(reply, Response) else as_json(reply))(environ, start_response)

    def blob(self, request, path):
        """Just enough of a bucket for checkpoints; tests/providers/buckets/ has the strict ones."""
        if "list-type" in request.args or request.args.get("comp") == "list":
            bucket, found = path.rstrip("/") + "/", sorted(self.objects.items())
            wanted = bucket + request.args.get("prefix", "")
            rows = [(key.removeprefix(bucket), len(body), at) for key, (body, at) in found if key.startswith(wanted)]
            return Response(self.listing(rows))
        if request.method == "PUT":
            self.objects[path] = request.get_data(), datetime.now(UTC)
        if path not in self.objects:
            return Response(status=404)
        body, at = self.objects.pop(path) if request.method == "DELETE" else self.objects[path]
        headers = {"ETag": '"1"', "Last-Modified": http_date(at)}
        return Response(body if request.method in ("GET", "HEAD") else b"", headers=headers)

    def answer(self, request):
        for method, pattern, handler in self.routes:
            if method in (request.method, "*") and (match := re.fullmatch(pattern, request.path, re.IGNORECASE)):
                self.calls[handler] += 1
                self.admit(request, handler, match)
                return getattr(self, handler)(request, *match.groups())
        raise Refusal(404, "NoSuchRoute", f"The stand-in does not serve {request.method} {request.path}")


def _marker(process):
    with suppress(psutil.Error):
        return process.pid != os.getpid() and process.environ().get("STANDIN_VM")


def as_json(value, status=200, headers=None):
    return Response(json.dumps(value), status, headers, mimetype="application/json")


def nvidia_smi(count):
    """A script that answers as so many idle GPUs do."""
    return "#!/bin/sh\n" + "echo '0, 0, 16384'\n" * count


def gpus_of(vm):
    """How many its boot script expects."""
    return int(found[1]) if (found := re.search(r"SKYFARE_AGENT_GPUS=(\d+)", vm.scripts["skyfare"])) else 0


def cloud_init_scripts(user_data):
    if user_data.startswith("#!"):
        return {"skyfare": user_data}
    parts = [part for part in email.message_from_string(user_data).walk() if not part.is_multipart()]
    assert all(part.get_content_type().startswith("text/x-shellscript") for part in parts)
    return {part.get_filename(): part.get_payload(decode=True).decode() for part in parts}


def rows(relative):
    with needs.shared(relative).open() as file:
        return list(csv.DictReader(file))


def document(relative):
    return json.loads(needs.shared(relative).read_text())


def policy(folder):
    return json.loads((needs.ROOT / "providers" / folder / "policy.json").read_text())


def xml(value):
    if isinstance(value, dict):
        return "".join(f"<{name}>{xml(each)}</{name}>" for name, each in value.items())
    if isinstance(value, list):
        return "".join(f"<item>{xml(each)}</item>" for each in value)
    return escape(str(value))
