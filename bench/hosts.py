"""`skyfare bench hosts`: how soon a job starts on an idle SSH machine, and what polling many of them costs."""

import asyncio
import getpass
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import asyncssh

from bench.kit import database, servers
from bench.kit.services import free_port
from providers.ssh.remote.main import MARK
from skyfare.errors import SkyfareError

POLLS = 5
SWEEPS_PER_POLL = 1 / 5


def main(args: Namespace) -> tuple[dict[str, Any], str]:
    key = asyncssh.generate_private_key("ssh-ed25519")
    launch, poll = _launches(key, args.rounds), _polls(key, args.hosts)
    lines = [
        f"A bare `ssh HOST python3 -c pass`: {launch['bare_seconds']:.2f} s",
        f"From launch to the first line of `run`: {launch['launch_seconds']:.2f} s, {launch['ratio']:.1f} times that",
        f"Polling {args.hosts} hosts: {poll['cpu_seconds']:.2f} s of CPU, {poll['share_of_a_core']:.1%} of a core",
    ]
    return {"launch": launch, "poll": poll}, "\n".join(lines)


def _launches(key: asyncssh.SSHKey, rounds: int) -> dict[str, float]:
    """The job's first line prints the time. The server has no public URL, so each launch opens a tunnel."""
    with tempfile.TemporaryDirectory() as name, _sshd(folder := Path(name), key) as port, servers.throwaway() as server:
        settings = {"hosts": [f"{getpass.getuser()}@127.0.0.1:{port}"], "folder": f"{folder}/jobs"}
        account = {"cloud": "ssh", "credentials": {"key": key.export_private_key().decode()}, "settings": settings}
        check = server.call("POST", "clouds/", account)
        if not _until(lambda: (now := server.call("GET", f"cloud-checks/{check['id']}/"))["done"] and now)["stored"]:
            raise SkyfareError("The benchmark's own sshd did not let the server in.")
        ssh = ["ssh", "-F", "none", "-i", f"{folder}/key", "-p", str(port), "-oBatchMode=yes", "-oLogLevel=error"]
        ssh += [f"-oUserKnownHostsFile={folder}/known", "-oStrictHostKeyChecking=accept-new", "127.0.0.1"]
        bare, launched = [], []
        for number in range(rounds + 1):
            began = time.time()
            subprocess.run([*ssh, "python3 -c pass"], check=True, stdin=subprocess.DEVNULL)
            bare.append(time.time() - began)
            launched.append(_launch(server, folder / f"began-{number}"))
    bare_seconds, seconds = statistics.median(bare[1:]), statistics.median(launched[1:])
    return {
        "bare_seconds": round(bare_seconds, 3),
        "launch_seconds": round(seconds, 3),
        "first_launch_seconds": round(launched[0], 3),
        "ratio": round(seconds / bare_seconds, 1),
    }


def _launch(server: servers.Server, mark: Path) -> float:
    began = time.time()
    name = server.call("POST", "runs/", {"task": {"run": f"date +%s.%N >{mark}"}})["name"]
    at = float(_until(lambda: mark.exists() and mark.read_text()))
    _until(lambda: all(each["ended_at"] for each in server.call("GET", f"runs/{name}/")["attempts"]))
    return at - began


def _polls(key: asyncssh.SSHKey, count: int) -> dict[str, Any]:
    """The hosts are one process that speaks SSH and has a set answer, since only the server's CPU is counted."""
    ours, theirs = multiprocessing.Pipe()
    hosts = multiprocessing.get_context("fork").Process(target=_serve, args=(key.export_public_key(), count, theirs))
    hosts.start()
    try:
        with database.throwaway():
            from core.fields import seal
            from jobs.reconciler.machines import sweeper
            from pricing import polling
            from providers.models import CloudAccount

            account = CloudAccount.objects.create(
                name="lab",
                cloud="ssh",
                credentials=seal({"key": key.export_private_key().decode()}),
                settings={"hosts": [f"bench@127.0.0.1:{port}" for port in ours.recv()]},
            )
            polling.poll(account.pk)  # pins the keys
            seconds = statistics.median(_cpu_of(lambda: polling.poll(account.pk)) for _ in range(POLLS))
            sweep = _cpu_of(lambda: sweeper.sweep(account.pk))
            account.refresh_from_db()
            if problem := account.poll_problem or account.sweep_problem:
                raise SkyfareError(f"Not every host was polled: {problem}")
    finally:
        hosts.kill()
    share = (seconds + sweep * SWEEPS_PER_POLL) / 60
    return {
        "hosts": count,
        "gpus": account.capacity,
        "cpu_seconds": round(seconds, 2),
        "share_of_a_core": round(share, 4),
    }


def _serve(public_key: bytes, count: int, pipe: Any) -> None:
    """Each host has eight GPUs, and a different figure for its disk each time, so every poll has to store it."""

    async def answer(process: asyncssh.SSHServerProcess[str]) -> None:
        await process.stdin.read()
        card = {"name": "NVIDIA H100 80GB HBM3", "memory_mib": 81559, "use": "free"}
        survey = {"cpus": 128, "cpus_taken": 0, "memory_gb": 1007.5, "disk_gb": 1000 + int(time.time() * 100) % 999}
        gpus = [{**card, "index": index, "uuid": f"GPU-{index:036}"} for index in range(8)]
        rest = {"python": "3.12.3", "gpus": gpus, "gpu_problem": "", "engines": ["docker"], "nodes": [], "unfit": ""}
        process.stdout.write(f"\n{MARK}{json.dumps({'survey': {**survey, **rest}})}\n")
        process.exit(0)

    async def listen() -> None:
        options = asyncssh.SSHServerConnectionOptions(
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            authorized_client_keys=asyncssh.import_authorized_keys(public_key.decode()),
            process_factory=answer,
        )
        pipe.send([(await asyncssh.listen("127.0.0.1", 0, options=options)).get_port() for _ in range(count)])
        await asyncio.Future()

    asyncio.run(listen())


@contextmanager
def _sshd(folder: Path, key: asyncssh.SSHKey) -> Iterator[int]:
    """Its sessions get an empty home, so that the user's own login scripts count on neither side."""
    if not (program := shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")) or not shutil.which("ssh"):
        raise SkyfareError("This benchmark needs OpenSSH's client and server. Install them.")
    for name, each in {"key": key, "host_key": asyncssh.generate_private_key("ssh-ed25519")}.items():
        (folder / name).touch(0o600)
        each.write_private_key(folder / name)
    key.write_public_key(folder / "key.pub")
    options = [f"ListenAddress=127.0.0.1:{(port := free_port())}", f"HostKey={folder}/host_key", "PidFile=none"]
    options += [f"AuthorizedKeysFile={folder}/key.pub", "StrictModes=no", f"SetEnv=HOME={folder}"]
    options += ["AuthenticationMethods=publickey", f"UsePAM={'no' if os.getuid() else 'yes'}"]
    if not os.getuid():
        Path("/run/sshd").mkdir(exist_ok=True)
    command = [program, "-D", "-f", os.devnull, "-E", f"{folder}/log", *(f"-o{each}" for each in options)]
    with subprocess.Popen(command) as sshd:
        try:
            _until(lambda: (folder / "log").exists() and "listening" in (folder / "log").read_text())
            yield port
        finally:
            sshd.terminate()


def _cpu_of(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def _until(look: Callable[[], Any]) -> Any:
    until = time.monotonic() + 120
    while not (found := look()):
        if time.monotonic() > until:
            raise SkyfareError("The benchmark's server or host did not get on in two minutes.")
        time.sleep(0.1)
    return found
