"""One command on this node: its files, `setup`, `run`, and the report of how it ended."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import threading
import time
import traceback
from typing import Any

from skyfare import metrics, trees
from skyfare.agent import activity, exits, files, idleness, probing, sharing, stopping, tools
from skyfare.agent.checkpoints import read_progress
from skyfare.agent.keeper import Keeper, LastingKeeper
from skyfare.agent.link import Superseded
from skyfare.agent.machine import Machine
from skyfare.agent.metrics.collector import Collector
from skyfare.agent.output import Output
from skyfare.agent.pace import Pace
from skyfare.agent.shell import Script
from skyfare.errors import BadInput, Refused, SkyfareError
from skyfare.meter import size_text

ASSIGNED, PREPARING, READY, RUNNING, EXITED = range(5)
SEND_SECONDS = 0.2
PROGRESS_SECONDS = 5
OVERTIME_SECONDS = 20  # past max_duration, after which the node stops the job without the server
SAVE_SECONDS = 30
MOST_FAILED_LINES = 10
LAST_WORDS_BYTES = 2**14  # which a server with a full disk still takes
REFUSED_SECONDS = 2
MATCHING_SECONDS = 30  # for the patterns to catch up with a job that has ended
ROOM_SECONDS = 60  # that a finished job's output waits for room on that disk, before the oldest of it is dropped


class Ended(Exception):
    """The command ended before its `run`."""

    def __init__(self, failure: str, exit_code: int = 1, interrupted: bool = False) -> None:
        self.outcome = {"failure": failure[:1000], "exit_code": exit_code, "interrupted": interrupted}


class Command(threading.Thread):
    def __init__(self, machine: Machine, number: int, lasting: LastingKeeper) -> None:
        super().__init__(daemon=True)
        self.machine = machine
        self.number = number
        self.path = f"nodes/{machine.rank}/commands/{number}"
        self.go = threading.Event()  # every node has finished `setup`
        self.ended_at: float | None = None
        self._stage = PREPARING
        self._job: subprocess.Popen[bytes] | None = None
        self._metrics: Collector | None = None
        self._done = threading.Event()
        self._dropped = 0  # bytes of output that the server had no room for
        self.cancelled = False
        self._keeper, self._lasting = Keeper(machine, self.path), lasting

    def run(self) -> None:
        with contextlib.suppress(Superseded):
            self.brief = brief = self.machine.link.get(self.path, packs=1)
            left = brief["seconds_left"]
            self._overtime = None if left is None else time.monotonic() + left + OVERTIME_SECONDS
            spool = self.machine.root / f"output-{self.number}"
            self.output = Output(spool, brief["log_offset"], brief["log_prefix"], brief["secrets"].values())
            courier = threading.Thread(target=self._keep_server_told, daemon=True)
            courier.start()
            outcome = self._carry_out()
            self.ended_at = time.monotonic()
            self.output.close()
            if self._metrics:
                del self.machine.before_save[self.number]
                hurried = self.cancelled or self.machine.deadline is not None
                self._metrics.close(2 if hurried else MATCHING_SECONDS, whole_log=not (hurried or outcome["exit_code"]))
            self._done.set()
            courier.join()
            self.output.discard()
            with self.machine.reporting_notice:  # so that the server never sees the exit without its cause
                self._report({"stage": EXITED, **outcome})

    def kill(self) -> None:
        if self._job:
            stopping.kill(self._job)

    def _carry_out(self) -> dict[str, Any]:
        try:
            if self.brief["stage"] > ASSIGNED:
                raise Ended("The node restarted", interrupted=True)
            if self.machine.trouble:
                raise Ended(self.machine.trouble)
            if not self.cancelled:
                self._prepare()
            self._stage = READY
            while not (self.brief["alone"] or self.go.wait(0.05) or self._on_notice()):
                pass
            if self._on_notice():
                raise Ended("The notice came before the job began", interrupted=True)
            self._stage = RUNNING
            return self._run_job()
        except Ended as ended:
            return ended.outcome
        except Superseded:
            raise
        except (OSError, SkyfareError, trees.Damaged) as error:
            return Ended(f"The node could not prepare the job: {error}").outcome
        except Exception as error:
            with contextlib.suppress(OSError):
                traceback.print_exc()
            return Ended(f"The agent failed with {error!r}").outcome

    def _prepare(self) -> None:
        machine, brief = self.machine, self.brief
        direct = machine.link.network.sparing(brief["env"].get("SKYFARE_NODE_IPS", "").split())
        self._environment = {**os.environ, "PYTHONUNBUFFERED": "1", **direct, **brief["env"], **brief["secrets"]}
        if machine.has_tools:
            self._environment["PATH"] = tools.on_path(machine, self._environment["PATH"])
        own = machine.environment()
        if machine.share:
            own.update(sharing.devices_for(machine.share, brief["env"]))
            for name in ("setup", "run"):
                brief[name] = brief[name] and sharing.with_own_devices(machine.share, brief[name])
        if "PYTHONPATH" in brief["env"]:
            own["PYTHONPATH"] = brief["env"]["PYTHONPATH"] + os.pathsep + own["PYTHONPATH"]
        self._environment.update(own)
        self._environment.update({name: str(machine.place(path)) for name, path in brief["folders"].items()})
        if "SKYFARE_INPUT_DIR" in brief["folders"]:  # a pipeline's first stage gets an empty one
            os.makedirs(self._environment["SKYFARE_INPUT_DIR"], exist_ok=True)
        if brief["port"]:
            machine.port = machine.port or self._port()
            self._environment["SKYFARE_PORT"] = str(machine.port)
        if brief["on_cluster"]:
            idleness.start(machine)
        machine.workdir.mkdir(exist_ok=True)
        if brief["git"]:
            self._before_job("git", files.CLONE, "Cloning the workdir", files.clone_environment(brief["git"]))
        if brief["upload"]:
            # A cluster's job that a reclaim interrupted gets its own changes back, and not its upload over them.
            spare = self._lasting.restored_paths() if brief["rerun"] else set()
            files.place_upload(machine, self.path, brief["upload"], self.output.say, spare)
        machine.alone = brief["alone"]
        if brief["on_cluster"]:
            self._keeper = self._lasting
            self._lasting.prepare(self.path, brief["mounts"], self.output.say)
            # A job must not resume from another's checkpoint.
            (machine.checkpoint_dir / f"job-{self.number}").mkdir(exist_ok=True)
            self._environment["SKYFARE_CHECKPOINT_DIR"] += f"/job-{self.number}"
            self._environment["SKYFARE_PROGRESS_FILE"] += f".{self.number}"
        else:
            self._keeper.restore(brief["mounts"], self.output.say, self._on_notice)
        if brief["setup"]:
            self._before_job("setup", brief["setup"], "Setup", {})
        self._keeper.restore_workdir(brief, self.output.say)

    @property
    def _scripts(self) -> str:
        return f"{self.brief['setup'] or ''}\n{self.brief['run'] or ''}"

    def _port(self) -> int:
        if self.machine.share and "SKYFARE_PORT" in self._scripts:
            return self.machine.share.service_port
        return _free_port() if self.machine.is_sandbox else self.brief["port"]

    def _before_job(self, name: str, script: str, doing: str, environment: dict[str, str]) -> None:
        job = self._start(name, script, environment)
        if not self._exits(job):
            stopping.kill(job)
            raise Ended("The notice came during setup", interrupted=True)
        failure = self._explain(name, doing, _status(job))
        if job.returncode:
            raise Ended(failure, _status(job))

    def _run_job(self) -> dict[str, Any]:
        job, keeper = self._start("run", self.brief["run"] or "", self._collect_metrics()), self._keeper
        exited = threading.Event()
        keeper.watch(job.pid, exited)
        threading.Thread(target=activity.watch, args=(self.machine, self.path, exited), daemon=True).start()
        if probe := self.brief["probe"]:
            threading.Thread(target=probing.watch, args=(self.machine, probe, exited), daemon=True).start()
        unsaved = self._exits(job) or self._stop(job)
        job.wait()
        exited.set()
        self.ended_at = time.monotonic()
        noticed, status = self.machine.deadline is not None, _status(job)
        failure = "" if noticed or self.cancelled else self._explain("run", "The job", status)
        # One that catches its notice may well save and then exit with SIGTERM's status.
        if 128 < status <= 128 + signal.SIGRTMAX and not (noticed and status == 128 + signal.SIGTERM):
            keeper.writers.record_kill()
        if self.brief["on_cluster"]:
            self._lasting.record_end(f"job-{self.number}", succeeded=status == 0 and not noticed)
        if unsaved:
            problem = keeper.hand_in(succeeded=status == 0)
            if problem and status == 0 and not noticed:
                raise Ended(f"The job finished, but its results were not stored. {problem.rstrip('.')}")
        # After a notice, exit status 0 does not mean finished: only the job's own hook can say that.
        complete = status == 0 and read_progress(self.machine).get("complete") is True
        return {"exit_code": status, "interrupted": noticed and not complete, "failure": failure}

    def _collect_metrics(self) -> dict[str, str]:
        """Returns the variable that `log_metrics` needs."""
        path, folder = self.machine.root / f"metrics-{self.number}", self._environment["SKYFARE_CHECKPOINT_DIR"]
        self._metrics = collector = Collector(path, self.brief["metrics"], self.output.masked, folder)
        self.output.listener, self.machine.before_save[self.number] = collector.feed, collector.before_save
        return {metrics.VARIABLE: str(path)}

    def _explain(self, name: str, subject: str, status: int) -> str:
        """Why the script failed. If it succeeded, the first failure that it hid; the log gets the others too."""
        out_of_memory = exits.ran_out_of_memory(self._oom_kills)
        if status:
            return f"{subject} {exits.how_it_failed(status, out_of_memory, 'exited' if name == 'run' else 'failed')}"
        hidden = exits.hidden_failures(name, self._script.failed_lines(), out_of_memory, self.output.masked)
        for sentence in hidden[:MOST_FAILED_LINES]:
            self.output.say(f"{sentence}.")
        return hidden[0] if hidden else ""

    def _stop(self, job: subprocess.Popen[bytes]) -> bool:
        """Returns whether its last save is still to be made."""
        deadline = self.machine.deadline
        if deadline is None:
            stopping.cancel(job)
            return True
        # A replica first finishes the requests that it has taken.
        until = deadline - (deadline - time.monotonic()) / 5
        while self.machine.requests and time.monotonic() < until:
            time.sleep(0.05)
        return stopping.stop(job, deadline, self._keeper)

    def _start(self, name: str, script: str, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        machine, variables = self.machine, {**self._environment, **environment}
        own = [each for each in variables if each.startswith("SKYFARE_")]
        fixed = [*self.brief["env"], *self.brief["secrets"], *own]
        around = tools.around_bashrc(machine, self._scripts) if machine.has_tools else ("", "")
        self._script = Script(machine.root / f"{name}-{self.number}.sh", script, around)
        self._oom_kills = exits.oom_kills()
        self._job = self._script.start(machine.workdir, variables, fixed, machine.package, self.output.pipe)
        return self._job

    def _exits(self, job: subprocess.Popen[bytes]) -> bool:
        """Wait for the job's exit, or for a notice."""
        while job.poll() is None:
            if self._on_notice():
                return False
            time.sleep(0.05)
        return True

    def _on_notice(self) -> bool:
        if self._overtime and time.monotonic() > self._overtime:
            self.machine.give_notice(SAVE_SECONDS)
        return self.cancelled or self.machine.deadline is not None

    def _keep_server_told(self) -> None:
        offset, stage, progress, look_at = self.brief["log_offset"], ASSIGNED, dict[str, Any](), 0.0
        reports, logs = Pace(self.machine.link), Pace(self.machine.link)
        with contextlib.suppress(Superseded):
            while True:
                last = self._done.is_set()
                data = self.output.after(offset)  # before the stage, so that the job's output follows word of its start
                urgent = self._stage != stage or (self._metrics and self._metrics.urgent)
                if urgent or time.monotonic() > look_at:
                    news = (self._metrics and self._metrics.has_news) or read_progress(self.machine) != progress
                    if urgent or (news and reports.is_due()):
                        stage, progress = self._stage, read_progress(self.machine)
                        reports.called(self._report({"stage": stage}).get("again_in", 0))
                    look_at = time.monotonic() + PROGRESS_SECONDS
                if data and (last or self.machine.deadline or len(data) >= 2**16 or logs.is_due()):
                    offset, pause = self._send_output(offset, data, last)
                    logs.called(pause)
                elif last:
                    break
                if len(data) < 2**16:
                    self._done.wait(SEND_SECONDS)
            if self._dropped:
                lost = f"{size_text(self._dropped)} of the output of node {self.machine.rank}"
                self.machine.link.remark(f"The server's disk was full when the job ended, so {lost} is missing.")

    def _send_output(self, offset: int, data: bytes, last: bool) -> tuple[int, float]:
        """Returns the next offset, and the pause that the server asks for."""
        left = self.output.end - offset if last else None
        try:
            reply = self.machine.link.post_bytes(f"{self.path}/log", data, offset=offset, last=int(last), left=left)
        except Refused:  # its disk is full. Output waits here, but a machine is not kept long for a finished job's
            if left is None:
                self._done.wait(REFUSED_SECONDS)
            elif self._on_notice() or time.monotonic() > (self.ended_at or 0) + ROOM_SECONDS:
                dropped = left - max(left * 3 // 4, LAST_WORDS_BYTES) if left > LAST_WORDS_BYTES else left
                self._dropped += dropped
                return offset + dropped, 0
            else:
                time.sleep(REFUSED_SECONDS)
            return offset, 0
        return offset + len(data), json.loads(reply).get("again_in", 0)

    def _report(self, report: dict[str, Any]) -> dict[str, float]:
        link, collector = self.machine.link, self._metrics
        for text in collector.remarks() if collector else ():
            link.remark(text)
        progress = read_progress(self.machine) or None
        with collector.sending() if collector else contextlib.nullcontext() as batch:
            points = {"metrics": batch} if batch else {}
            for extras in ({"progress": progress, **points}, points):
                with contextlib.suppress(BadInput):  # the job wrote something else into one of its files
                    return link.post(f"{self.path}/report", {**report, **extras})
            return link.post(f"{self.path}/report", report)


def _status(job: subprocess.Popen[bytes]) -> int:
    return job.returncode if job.returncode >= 0 else 128 - job.returncode


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
