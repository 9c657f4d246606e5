"""The test machine of `clouds check --launch`: proposed with its price, bought as proposed, and reported by step."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from accounts.models import User
from core.money import money_text
from jobs.clouds import storage
from jobs.models import ENDED, AccountCheck, Attempt, EndReason, Run, State
from jobs.runs import actions
from jobs.runs.resolution import Submission
from jobs.runs.submission import submit
from jobs.scheduling import send
from jobs.storage import logs
from pricing import offers
from pricing.cooldowns import cooldown_reasons
from pricing.models import ON_DEMAND, Offer
from providers.base import Finding
from skyfare import gpus
from skyfare.checks import ANY_GPU
from skyfare.display import money
from skyfare.errors import BadInput, Refused
from skyfare.spec import Task, accelerators

EXPERIMENT = "cloud-check"
MINUTES = 30  # the slowest cloud takes up to 25 to boot
TIMEOUT = timedelta(minutes=MINUTES + 10)
REMOVAL_TIMEOUT = timedelta(minutes=10)
GPUS_AT_FAULT = "The GPUs of a machine"  # how the attempt ends when the agent's own check of them fails
STEPS = ("launch", "agent", "driver", "setup", "command", "checkpoint", "download", "removal")

# Each step prints its mark only once it has worked. Installing pip itself changes nothing and needs no index, and is
# refused wherever any other package would be.
MARK, FILE = "proved", "check"
SETUP = f"""pip install --quiet --no-index pip
version=$(python --version)
echo "{MARK} setup: $version"
"""
DRIVER = f"""own=${{CUDA_VISIBLE_DEVICES:+--id=$CUDA_VISIBLE_DEVICES}}  # on a shared host
cards=$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader $own)
[ "$(echo "$cards" | grep -c .)" = COUNT ] || {{ echo "nvidia-smi should list COUNT, and lists: $cards"; exit 1; }}
echo "{MARK} driver: $(echo "$cards" | head -n 1)"
"""
RUN = f"""uname -a
printf %s CONTENT > "$SKYFARE_CHECKPOINT_DIR/{FILE}"
"""


def require_gpus(wanted: str) -> None:
    try:
        unknown = wanted not in ("", ANY_GPU) and not accelerators.parse(wanted).cards()
    except ValueError as error:
        raise BadInput(f"gpus: {error}", field="gpus") from None
    if unknown:
        nearest = ", ".join(gpus.nearest_names(wanted))
        raise BadInput(f"gpus: There is no GPU {wanted}. Write {ANY_GPU}, or a name such as {nearest}.", field="gpus")


def cheapest(check: AccountCheck, closed_regions: set[str]) -> Offer | None:
    """On demand, so that no reclaim can spoil the test."""
    free = _offers(check).filter(market=ON_DEMAND, blocked="").exclude(available=0).exclude(region__in=closed_regions)
    if check.gpus == ANY_GPU:
        free = free.filter(count__gt=0)
    elif check.gpus:
        free = free.filter(offers.with_gpus(accelerators.parse(check.gpus)))
    why_cooling = cooldown_reasons()
    return next((each for each in free.order_by("price_per_hour", "count", "zone") if not why_cooling(each)), None)


def proposal(check: AccountCheck, offer: Offer) -> dict[str, Any]:
    """What the user is shown, and all that `buy` may then buy."""
    [match] = [each for each in offers.matching(_task(check, offer), False) if each.offer.pk == offer.pk]
    hourly = match.hourly_cost
    return offers.offer_json(offer, False, offer.seen_at) | {
        "extras_per_hour": money_text(match.extras_per_hour),
        "max_minutes": MINUTES,
        "max_cost": money_text(hourly * MINUTES / 60),
    }


def buy(user: User, check: AccountCheck) -> Run:
    """Raises Refused unless the proposed machine is still there, for no more than its proposed price."""
    shown, again = check.trial, "Nothing was bought. Check the account again."
    same = {name: shown[name] for name in ("zone", "instance_type", "market")}
    offer = _offers(check).filter(blocked="", **same).exclude(available=0).first()
    if offer is None or cooldown_reasons()(offer):
        raise Refused(f"{shown['instance_type']} in {shown['zone']} is no longer offered. {again}", code="no_offer")
    if (now := _hourly(proposal(check, offer))) > _hourly(shown):
        message = f"The price has risen from {money(_hourly(shown))}/hr to {money(now)}/hr. {again}"
        raise Refused(message, code="over_limit")
    with transaction.atomic():
        return submit(user, Submission(_task(check, offer)))


def admit(run: Run, hourly: Decimal) -> None:
    """An ordinary run would replace a machine that it lost. The user agreed to one."""
    is_trial = run.pk and run.experiment == EXPERIMENT and AccountCheck.objects.filter(run=run).exists()
    if is_trial and run.attempts.exclude(started_at=None).exists():
        raise Refused("A cloud check buys one machine only.")


def on_run_changed(run: Run, **_: Any) -> None:
    if run.experiment == EXPERIMENT and (run.ended or run.state == State.WAITING):
        send("resume_checks", "short")


def cancel_stuck() -> None:
    """An ordinary run would wait for capacity for ever."""
    for check in AccountCheck.objects.filter(run__isnull=False).exclude(run__state__in=ENDED).select_related("run"):
        if check.run and (check.run.state == State.WAITING or check.run.created_at < timezone.now() - TIMEOUT):
            actions.cancel(check.run.user, check.run)


def download(check: AccountCheck) -> Finding:
    """Waits on the store, so call it in a worker, once the run has ended."""
    assert check.run
    if check.run.state != State.SUCCEEDED or not check.run.checkpoints.filter(folder="checkpoint").exists():
        return Finding.untried("download", "there is no checkpoint to fetch")
    return storage.download(check.run, FILE, _content(check).encode())


def steps(check: AccountCheck) -> tuple[list[Finding], bool]:
    """The steps so far, and whether there will be no more."""
    assert check.run
    run, attempts = check.run, list(check.run.attempts.select_related("offer__account"))
    attempt = next((each for each in reversed(attempts) if each.started_at), None)
    gone = run.ended and all(each.ended_at for each in attempts)
    why = _why(run, attempts)
    found = _on_the_machine(check, attempt, why) if attempt else [Finding("launch", False, why)] * run.ended
    if not run.ended or check.download is None:
        return found, False
    if attempt and found[-1].state != "failed":
        found.append(Finding(**check.download))
    seen = {each.name for each in found}
    found += [Finding.untried(name, "an earlier step failed") for name in STEPS[:-1] if name not in seen]
    if gone and attempt:
        cost = sum(each.accrued for each in attempts)
        found.append(Finding("removal", True, f"the cloud confirms that nothing is left; {money(cost)} accrued"))
    elif gone:
        found.append(Finding.untried("removal", "there was no machine to remove"))
    elif any(each.released_at and each.released_at < timezone.now() - REMOVAL_TIMEOUT for each in attempts):
        last = run.events.last()
        fix = "The machine may still be billed. Skyfare keeps trying; fix the permission, or remove it yourself."
        return [*found, Finding("removal", False, last.reason if last else "", fix)], True
    return found, gone


def _on_the_machine(check: AccountCheck, attempt: Attempt, why: str) -> list[Finding]:
    """Up to the first step that failed, or is still under way."""
    run, offer = attempt.run, attempt.offer
    found = [Finding("launch", True, f"{offer.instance_type} on {attempt.place} at {money(attempt.price_per_hour)}/hr")]
    unfit = GPUS_AT_FAULT in why  # which the agent reports before it registers
    if not unfit and not attempt.nodes.exclude(agent_id="").exists():
        problem = " ".join(attempt.tunnels.values_list("problem", flat=True)).strip() or why
        way = "them through its tunnel" if offer.account.descriptor.tunnel else "their port 22"
        fix = f"Nodes must reach SKYFARE_PUBLIC_URL or, without one, the server must reach {way}."
        return found + [Finding("agent", False, f"never connected. {problem}", fix)] * run.ended
    found.append(Finding("agent", True, "connected through a tunnel" if attempt.tunnels.exists() else "connected"))
    if not run.ended:
        return found
    if unfit:
        return [*found, Finding("driver", False, why)]
    marks, worked = _marks(run), run.state == State.SUCCEEDED
    for name, wording in (("driver", "nvidia-smi: {}"), ("setup", "{} and `pip install` work, with no package index")):
        if name in marks:
            found.append(Finding(name, True, wording.format(marks[name])))
        elif name == "driver" and not offer.count:
            found.append(Finding.untried(name, "this machine has no GPU", "Add --gpus."))
        elif worked or (name == "driver" and "setup" in marks):
            found.append(Finding.untried(name, "the run's log does not show it"))
        else:  # a machine that was lost, or a run that was cancelled, says nothing about this step
            blamed = name if attempt.end_reason == EndReason.FAILED else "machine"
            return [*found, Finding(blamed, False, why, f"`skyfare logs {run}` shows the machine's output.")]
    found.append(Finding("command", worked, "exit status 0" if worked else why))
    return found + [_checkpoint(check, attempt)] * worked


def _checkpoint(check: AccountCheck, attempt: Attempt) -> Finding:
    saved = attempt.checkpoints.filter(folder="checkpoint").last()
    if not saved:  # a check from before trials were proposed wrote none
        return Finding("checkpoint", False, "none was committed") if check.trial else Finding.untried("checkpoint")
    account = attempt.offer.account
    if saved.store.startswith(f"{account.name}@"):
        return Finding("checkpoint", True, f"the node saved it to {saved.store.partition('@')[2]}")
    lacks_bucket = bool(account.descriptor.buckets)
    return Finding("checkpoint", not lacks_bucket, "the node saved it to the server's own store", optional=lacks_bucket)


def _marks(run: Run) -> dict[str, str]:
    log = logs.read(logs.command_of(run, None), 0).decode(errors="replace")
    marked = (line.removeprefix(f"{MARK} ").partition(": ") for line in log.splitlines() if line.startswith(f"{MARK} "))
    return {name: said.strip() for name, _, said in marked}


def _why(run: Run, attempts: list[Attempt]) -> str:
    """A run that waited was cancelled for it, and the cause is in what came before."""
    waited = run.events.filter(new=State.WAITING).last() if not attempts else None
    causes = [*(each.detail for each in attempts[-1:]), waited.reason if waited else ""]
    return " ".join(dict.fromkeys(filter(None, causes))) or run.reason


def _offers(check: AccountCheck) -> QuerySet[Offer]:
    return offers.current(False).filter(account__name=check.name)


def _hourly(proposed: dict[str, Any]) -> Decimal:
    return Decimal(proposed["price_per_hour"]) + Decimal(proposed["extras_per_hour"])


def _content(check: AccountCheck) -> str:
    return f"check-{check.pk}"


def _task(check: AccountCheck, offer: Offer) -> Task:
    place = {"cloud": check.cloud, "region": offer.region, "zone": offer.zone, "instance_type": offer.instance_type}
    cards = {"accelerators": f"{offer.accelerator}:{offer.count}"} if offer.count else {}
    nvidia = offer.accelerator in gpus.GPUS and gpus.GPUS[offer.accelerator].maker == "nvidia"
    driver = DRIVER.replace("COUNT", str(offer.count)) if nvidia else ""
    return Task.model_validate(
        {
            "name": f"check-{check.cloud}",
            "experiment": EXPERIMENT,
            "account": check.name,
            "resources": place | cards | {"use_spot": False},
            "limits": {"max_duration": f"{MINUTES}m", "max_price_per_hour": offer.price_per_hour or None},
            "keep": False,
            "setup": f"set -e\n{driver}{SETUP}",
            "run": RUN.replace("CONTENT", _content(check)),
        }
    )
