from collections import Counter

from providers.base import Connection, Finding
from providers.errors import BadCredentials
from providers.ssh import admin, pool
from providers.ssh.pool import Survey
from providers.ssh.sessions import Problem
from providers.ssh.visits import Answer, visit


def check(connection: Connection) -> list[Finding]:
    """It records nothing, since these may be credentials and settings that will not be stored."""
    hosts = pool.hosts(connection)
    in_use = {node["folder"] for nodes in connection.records.read(pool.PLACED).values() for node in nodes.values()}
    if old := in_use - {pool.folder(connection)}:
        fix = "Change `folder` once they have ended, or drain the hosts first."
        return [Finding("credentials", False, f"Jobs are running in {old.pop()}, and would be out of sight.", fix)]
    try:
        answers = visit(connection, {host: {} for host in hosts}, record=False)
    except BadCredentials as error:
        return [Finding("credentials", False, str(error))]
    working = sum(isinstance(each, Answer) for each in answers.values())
    findings = [Finding("credentials", bool(working), f"{working} of {len(hosts)} hosts can be used with the key")]
    for host, answer in answers.items():
        name = f"host {host.name}"
        if isinstance(answer, Problem):
            findings.append(Finding(name, False, answer.what, answer.fix))
        elif answer.survey.unfit:
            findings.append(Finding(name, False, answer.survey.unfit))
        else:
            findings.append(Finding(name, True, _summary(connection, answer.survey)))
            findings += [Finding(name, False, note, optional=True) for note in admin.notes(connection, answer.survey)]
    if dropped := sorted(pool.seen(connection).keys() - {host.name for host in hosts}):
        detail = f"{', '.join(dropped)}: no longer among the hosts. Jobs that run there go on to their end"
        findings.append(Finding("removed", False, detail, optional=True))
    # A changed key is trusted from the record of it, so that is made even here.
    changed = [host for host, each in answers.items() if isinstance(each, Problem) and each.new_key]
    if changed:
        visit(connection, {host: {} for host in changed})
    return findings


def check_ssh(connection: Connection) -> list[Finding]:
    seen = pool.seen(connection)
    hosts = [host for host in pool.hosts(connection) if not seen.get(host.name, pool.Seen()).problem]
    answers = visit(connection, {host: {} for host in hosts}, forwarding=True, record=False)
    refusing = {
        host.name: each for host, each in answers.items() if isinstance(each, Problem) and "tunnel" in each.what
    }
    failures = [Finding("tunnels", False, f"{name}: {each.what}", each.fix) for name, each in refusing.items()]
    return failures or [Finding("tunnels", True, "jobs can reach this server through SSH")]


def _summary(connection: Connection, survey: Survey) -> str:
    cards = Counter(pool.gpu_name(connection, gpu) or gpu.name for gpu in survey.gpus)
    gpus = ", ".join(f"{name}:{count}" for name, count in cards.items()) or "no GPU"
    others = sum(gpu.use == "other" for gpu in survey.gpus)
    gpus += f" ({others} in use by someone else)" * bool(others)
    size = f"{survey.cpus} CPUs, {survey.memory_gb:.0f} GB of memory, {survey.disk_gb:,} GB of disk free"
    return f"{gpus}, {size}, Python {survey.python}, {' and '.join(survey.engines) or 'no container engine'}"
