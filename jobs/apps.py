from django.apps import AppConfig
from django.db.models.signals import post_migrate


class JobsConfig(AppConfig):
    name = "jobs"

    def ready(self) -> None:
        from jobs import extensions, scheduling
        from jobs.clouds import trial
        from jobs.clusters import autostop, commands, monitor, power
        from jobs.experiments import turns
        from jobs.experiments.results import describe_parameters
        from jobs.models import Kind
        from jobs.models.policies import seed_policies
        from jobs.runs import activity, migration_costs, outlook
        from jobs.runs.routing import bursting, pools, queue, refusals
        from pricing import polling

        extensions.run_describers.extend(
            [activity.describe, autostop.describe, migration_costs.describe, outlook.describe]
        )
        extensions.run_describers.append(describe_parameters)
        steps = monitor.watch, commands.collect, power.watch_without_machines, power.switch
        extensions.drivers[Kind.CLUSTER] = extensions.Driver(*steps)
        post_migrate.connect(seed_policies, sender=self)
        extensions.run_changed.connect(queue.on_run_changed)
        extensions.waiting_runs_ended.connect(queue.on_runs_ended)
        extensions.run_changed.connect(trial.on_run_changed)
        extensions.admission_checks.append(trial.admit)
        extensions.attempt_ended.connect(queue.on_machines_gone)
        extensions.attempt_ended.connect(refusals.on_machines_gone)
        extensions.attempt_ended.connect(pools.on_machines_gone)
        extensions.attempt_started.connect(bursting.on_attempt_started)
        extensions.run_changed.connect(turns.on_run_changed)
        extensions.attempt_ended.connect(turns.on_machines_gone)
        polling.polled.connect(scheduling.wake_waiting)
        polling.wanted_sources.append(scheduling.wanted_offers)
