import os
from argparse import Namespace
from typing import Any

from bench.kit import samples, servers, usage, work
from bench.load import distributed
from bench.load.burst import Plan, burst


def main(asked: Namespace) -> samples.Report:
    launches = len({"launch", "jobs", "serve"} & set(asked.requests)) * asked.n
    work.confirm_clouds(asked.clouds, launches * (asked.clients or 1) + 1, asked.yes)
    if asked.clients:
        distributed.check(asked)
    with servers.chosen() as launcher:
        os.environ.update(launcher.environment)
        with servers.chosen(asked.url) as named:
            target = named if asked.url and named.url != launcher.url else launcher
            os.environ.update(target.environment)
            with work.tagged() as tag:
                plan = Plan(asked.n, asked.requests, asked.apis, asked.clouds, asked.run_async, tag)
                plan.prepare()
                with usage.Sampler(target.processes) as sampler:
                    taken = distributed.gather(asked, plan, launcher, target) if asked.clients else burst(plan)
    report: dict[str, Any] = {"kinds": samples.summary(taken), "server": sampler.report() if target.home else None}
    return report, samples.table(report["kinds"]) + (f"\n{usage.sentence(report['server'])}" if target.home else "")
