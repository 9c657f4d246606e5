"""Each Locust worker runs one burst, and sends the master every sample."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import gevent
from locust import User, events, task
from locust.runners import MasterRunner


class Client(User):
    @task
    def burst(self) -> None:
        runner = self.environment.runner
        # In a process of its own, where gevent has not replaced the threads and sockets that are being timed.
        command = [sys.executable, "-m", "bench.load.burst", os.environ["BENCH_PLAN"], str(runner.worker_index)]
        done = subprocess.run(command, stdout=subprocess.PIPE)
        if done.returncode:
            os._exit(1)
        runner.send_message("samples", json.loads(done.stdout))
        gevent.sleep(3600)  # until the master ends the test


@events.init.add_listener
def collect(environment: Any, **_: Any) -> None:
    runner, bursts = environment.runner, []

    def take(msg: Any, **_: Any) -> None:
        bursts.append(msg.data)
        if len(bursts) == environment.parsed_options.expect_workers:
            Path(os.environ["BENCH_RESULTS"]).write_text(json.dumps([each for own in bursts for each in own]))
            gevent.spawn(runner.quit)

    if isinstance(runner, MasterRunner):
        runner.register_message("samples", take)
