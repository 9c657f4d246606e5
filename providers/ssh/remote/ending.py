"""Ends a node: its processes, its containers, and then its files."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import time
from pathlib import Path

from providers.ssh.remote import claims, folders, survey
from providers.ssh.remote.folders import Node
from providers.ssh.remote.survey import Failed, output_of

LABEL = "skyfare.node"
ROW = "{{.ID}} {{.Image}}"
KILL_SECONDS = 10
REMOVAL_SECONDS = 5  # for which the server's call waits. A large folder goes on being removed after it


def end(node: Node) -> None:
    if not node.record.get("ended"):
        stop(node)
        if node.is_running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(node.record["warden"][0], signal.SIGKILL)
            while node.is_running:
                time.sleep(0.01)
        with contextlib.suppress(OSError):  # on a full disk, its GPUs are free once its folder has gone
            node.note(ended=True)
    if not (claim := claims.take(f"removing/{node.name}")):
        return
    if not (remover := os.fork()):
        try:
            detach()
            _remove(node)
        finally:
            os._exit(0)
    claim.close()
    until = time.monotonic() + REMOVAL_SECONDS
    while not os.waitpid(remover, os.WNOHANG)[0] and time.monotonic() < until:
        time.sleep(0.01)


def stop(node: Node) -> None:
    """The processes go first, so that none of them starts another container."""
    left = _kill(node)
    engines = _engines_used(node)
    for engine in engines:
        listed = output_of(engine, "ps", "--all", f"--filter=label={LABEL}={node.name}", f"--format={ROW}")
        if containers := dict(re.findall(r"^([0-9a-f]+) (\S+)$", listed, re.MULTILINE)):
            with contextlib.suppress(OSError):
                (node.folder / f"used-{engine}").write_text(next(iter(containers.values())))
            with contextlib.suppress(Failed):  # podman would otherwise wait ten seconds for each
                output_of(engine, "kill", *containers)
            output_of(engine, "rm", "--force", "--volumes", *containers, seconds=60)
    if left := _kill(node) if engines else left:
        raise Failed(f"processes {', '.join(map(str, left[:5]))} of the job will not end. End them as root")


def detach() -> None:
    """From the SSH session, which can then close."""
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nothing, descriptor)


def _kill(node: Node) -> list[int]:
    until = time.monotonic() + KILL_SECONDS
    while (left := node.processes()) and time.monotonic() < until:
        for pid in left:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    return left


def _engines_used(node: Node) -> list[str]:
    return [name for name in survey.ENGINES if (node.folder / f"used-{name}").exists() and shutil.which(name)]


def _remove(node: Node) -> None:
    with contextlib.suppress(OSError):
        if os.readlink(node.short_tmp) == str(node.folder / "tmp"):
            node.short_tmp.unlink()
    for point in _mounts_in(node):  # a job may have mounted a bucket or another machine's folder
        with contextlib.suppress(Failed):
            output_of(shutil.which("fusermount3") or "fusermount", "-uz", point)
    try:
        if mounted := _mounts_in(node):
            raise Failed(f"{mounted[0]} is still mounted")
        with contextlib.suppress(PermissionError):
            _empty_all(node)
        if any(each.is_dir() for each in node.folder.iterdir()):
            _empty_as_a_container(node)
            _empty_all(node)
        for file in sorted(node.folder.iterdir(), key=lambda each: each.name == folders.RECORD):
            file.unlink()
        node.folder.rmdir()
    except (OSError, Failed, RecursionError) as error:
        node.note(leftover=f"{node.folder} could not be removed ({getattr(error, 'strerror', '') or error})")
        return
    with contextlib.suppress(OSError):  # they hold other nodes
        node.folder.parent.rmdir()
        if node.record.get("owns_base"):
            node.folder.parent.parent.rmdir()


def _empty_all(node: Node) -> None:
    for each in node.folder.iterdir():
        if each.is_dir():
            _remove_tree(each)


def _remove_tree(path: Path) -> None:
    """It follows no link, and gets into folders that their maker left read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink()
        return
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        path.chmod(0o700)
    for each in path.iterdir():
        _remove_tree(each)
    path.rmdir()


def _empty_as_a_container(node: Node) -> None:
    """What a container's root has written, only it can remove."""
    inside = [str(each) for each in node.folder.iterdir() if each.is_dir()]
    for engine in _engines_used(node):
        if image := folders.text_of(node.folder / f"used-{engine}"):
            options = ["--rm", "--user=0", "--network=host", "--entrypoint=rm", "-v", f"{node.folder}:{node.folder}"]
            output_of(engine, "run", *options, "--", image, "-rf", *inside, seconds=3600)
        elif engine == "podman":
            output_of(engine, "unshare", "rm", "-rf", *inside, seconds=3600)


def _mounts_in(node: Node) -> list[str]:
    written = (line.split()[4] for line in folders.text_of("/proc/self/mountinfo").splitlines())
    points = (re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), each) for each in written)
    inside = f"{node.folder.resolve()}/"
    return sorted((each for each in points if each.startswith(inside)), reverse=True)
