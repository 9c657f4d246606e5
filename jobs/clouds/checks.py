"""Connecting and checking accounts. The web process writes a row; a worker calls the cloud."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts.access import found, require_admin
from accounts.changes import audit_change, state_of
from accounts.models import User
from core.fields import seal
from jobs.clouds import reach, redaction, storage, trial
from jobs.models import ENDED, AccountCheck, Attempt, Phase, Stray
from jobs.reconciler.machines.inspection import look_again
from jobs.scheduling import send, wake_waiting
from pricing import offers, polling
from pricing.models import CoolDown
from providers import bills, descriptors
from providers.base import Finding
from providers.errors import ProviderError
from providers.leases import leased
from providers.models import CLOUD_NAMES, SANDBOX, CloudAccount
from providers.registry import connection_for, provider_for
from providers.settings import no_such_region
from skyfare.checks import ANY_GPU
from skyfare.clouds import credentials
from skyfare.clouds.reading import UNKNOWN, Unusable
from skyfare.errors import BadInput, Refused, SkyfareError

FORGET_AFTER = timedelta(hours=1)
TO_DOWNLOAD = Q(run__state__in=ENDED, download__isnull=True)
GONE = "There is no such check. An old one goes when its account is checked again."
log = logging.getLogger(__name__)


def connect(
    user: User,
    cloud: str,
    given: str | Mapping[str, Any],
    *,
    name: str = "",
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
) -> AccountCheck:
    """Nothing is connected or replaced until the cloud has accepted the credentials."""
    require_admin(user, "connect a cloud")
    try:
        parsed = credentials.accept(cloud, given)
    except Unusable as error:
        raise BadInput(str(error), field="credentials") from None
    name = name or cloud
    taken = CloudAccount.objects.filter(name=name).first()
    if name == SANDBOX or (taken and taken.cloud != cloud):
        raise BadInput(f"The name {name} belongs to another cloud's account. Choose another.", field="name")
    settings = descriptors.describe(cloud).settings.changed(taken.settings if taken else {}, settings or {})
    return _ask(user=user, name=name, cloud=cloud, credentials=seal(parsed), settings=settings, force=force)


def configure(user: User, account: CloudAccount, changes: Mapping[str, Any]) -> AccountCheck:
    """New settings are stored as new credentials are: once the cloud has been reached with them."""
    require_admin(user, "change a cloud's settings")
    settings = account.descriptor.settings.changed(account.settings, changes)
    return _ask(user=user, name=account.name, cloud=account.cloud, credentials=account.credentials, settings=settings)


def check(user: User, account: CloudAccount, *, launch: bool = False, gpus: str = "") -> AccountCheck:
    """It proposes a test machine, with GPUs if they are named. `launch` buys that without asking."""
    require_admin(user, "check a cloud")
    trial.require_gpus(gpus)
    return _ask(user=user, name=account.name, cloud=account.cloud, launch=launch, gpus=gpus)


@transaction.atomic
def launch(user: User, check_id: int) -> AccountCheck:
    """Buys the test machine that a check has proposed. Asked twice, it buys one."""
    require_admin(user, "check a cloud")
    row = found(AccountCheck.objects.select_for_update().filter(pk=check_id), GONE)
    if row.run_id:
        return row
    if not row.looked_at:
        raise Refused("The check has not finished, so it has proposed no machine yet.")
    if not can_launch(row):
        raise Refused("This check proposes no machine now. Fix whatever failed, and check the account again.")
    row.run, row.launch = trial.buy(user, row), True
    row.save(update_fields=["run", "launch"])
    return row


def can_launch(row: AccountCheck) -> bool:
    fresh = row.looked_at is not None and row.looked_at > timezone.now() - FORGET_AFTER
    return bool(row.trial and fresh and not row.launch)


def describe(row: AccountCheck) -> dict[str, Any]:
    findings = [Finding(**each) for each in row.findings]
    steps, over = trial.steps(row) if row.run else ([], True)
    findings = [each for each in findings if not (row.run and each.name == "launch")] + steps
    done = bool(row.looked_at) and over
    return {
        "id": row.pk,
        "account": row.name,
        "cloud": row.cloud,
        "stored": row.stored,
        "done": done,
        "ok": done and all(each.state != "failed" for each in findings),
        "findings": [_finding_json(each) for each in findings],
        "trial": row.trial,
        "run": row.run.name if row.run else None,
    }


def resume() -> None:
    """Sends workers the checks that are due, even if a message was lost, and ends test launches that are stuck."""
    trial.cancel_stuck()
    unheld = Q(lease=None) | Q(lease_until__lte=timezone.now())
    for pk in AccountCheck.objects.filter(unheld, Q(looked_at=None) | TO_DOWNLOAD).values_list("pk", flat=True):
        send("check_account", "long", pk)


def perform(check_id: int) -> None:
    with leased(AccountCheck, check_id) as lease:
        row = AccountCheck.objects.filter(Q(looked_at=None) | TO_DOWNLOAD, pk=check_id).first()
        if not lease or not row:
            return
        held = AccountCheck.objects.filter(pk=check_id, lease=lease)
        if row.looked_at:
            [finding] = _safely(row, "download", map(trial.download, [row]))
            held.update(download=asdict(finding))
            return
        findings = _safely(row, "account", _findings(row))
        if findings[-1].name == "account":
            findings.append(Finding.untried("everything else", "the check broke off"))
        with transaction.atomic():
            if held.select_for_update().exists():
                if row.launch and row.trial:
                    try:
                        row.run = trial.buy(row.user, row)
                    except SkyfareError as error:
                        findings[-1] = Finding("launch", False, error.message)
                row.findings, row.credentials, row.looked_at = _merged(findings), "", timezone.now()
                row.save(update_fields=["findings", "credentials", "looked_at", "run", "stored", "trial"])


def _safely(row: AccountCheck, name: str, coming: Iterable[Finding]) -> list[Finding]:
    """With no secret in them. An error that breaks them off is the last, under this name."""
    secrets = redaction.secrets_of(row)
    findings: list[Finding] = []
    try:
        findings.extend(coming)
    except (ProviderError, SkyfareError) as error:
        findings.append(Finding(name, False, str(error)))
    except Exception as error:
        log.exception("Checking %s failed", row.name)
        findings.append(Finding(name, False, f"It failed with {type(error).__name__}. See the server's log."))
    return [replace(each, detail=redaction.without(secrets, each.detail)) for each in findings]


def _ask(**fields: Any) -> AccountCheck:
    old = AccountCheck.objects.filter(name=fields["name"], looked_at__lt=timezone.now() - FORGET_AFTER)
    old.filter(Q(run=None) | Q(run__state__in=ENDED)).delete()
    row = AccountCheck.objects.create(**fields, is_change="credentials" in fields)
    send("check_account", "long", row.pk)
    return row


def _findings(row: AccountCheck) -> Iterator[Finding]:
    account = CloudAccount.objects.filter(name=row.name).first() or CloudAccount(name=row.name, cloud=row.cloud)
    before, old_credentials = state_of(account) if account.pk else {}, account.credentials
    if row.credentials:
        account.credentials, account.settings = row.credentials, row.settings
    provider = provider_for(account)
    proxy = reach.proxy(provider)
    yield from proxy
    if row.credentials and (mistake := _unknown_region(account)):
        yield Finding("regions", False, mistake)
        yield Finding.untried("everything else", "nothing was stored")
        return
    findings = provider.check()
    yield from findings
    if any(each.name == "credentials" and not each.ok for each in findings):
        yield Finding.untried("everything else", "it needs credentials that work")
        return
    yield _expiry(account)
    if row.credentials:
        if account.pk and not row.force and (stranded := _out_of_reach(account)):
            fix = "Connect another account under its own name with --name. If the machines are gone, add --force."
            yield Finding("same account", False, f"These credentials cannot see the machines of {stranded}.", fix)
            yield Finding.untried("everything else", "the credentials were not stored")
            return
        account.save(update_fields=["credentials", "settings"] if account.pk else None)
        row.stored = True
        if account.descriptor.evicts:
            look_again(account)
        if account.credentials == old_credentials:
            audit_change(row.user, "cloud.settings", account, before, state_of(account))
        else:
            audit_change(
                row.user, "cloud.connect", account, before, state_of(account), credentials=account.credential["kind"]
            )
    # Whoever checks has usually just fixed something, so what the cloud refused gets another chance.
    CoolDown.objects.filter(account=account, offer=None).delete()
    wake_waiting()
    later = [*reach.nodes(provider), _offers(account, afresh=bool(row.credentials))]
    yield from later
    closed = {each.region for each in findings + later if each.closes_region}
    offer = trial.cheapest(row, closed)
    stores = list(storage.probe(account, offer.region if offer else _any_region(account, closed), closed))
    yield from stores
    yield bills.check(connection_for(account), timezone.now().date())
    for stray in Stray.objects.filter(account=account):
        whose = "has this installation's tag and no run" if stray.ours else "is another installation's"
        fix = "The sweeper leaves it alone. See Held resources in /admin/."
        yield Finding("held resources", False, f"{stray} in {stray.zone} {whose}", fix, optional=True)
    if any(each.state == "failed" for each in proxy + findings + later + stores):
        yield Finding.untried("launch", "no test machine is proposed until the failures are fixed")
    elif offer:
        row.trial = trial.proposal(row, offer)
        fix = f"`skyfare clouds check {row.name} --launch` shows the price of a test machine, and asks."
        yield Finding.untried("launch", "only a machine can prove its boot, its way to the server and `setup`", fix)
    else:
        kind = {"": "", ANY_GPU: " with a GPU"}.get(row.gpus, f" with {row.gpus}")
        detail = f"no on-demand machine{kind} is in stock and within quota"
        yield Finding("launch", False, detail, optional=not (row.launch or row.gpus))


def _expiry(account: CloudAccount) -> Finding:
    kind, expiry = account.credential["kind"], account.credential["expiry"]
    if expiry.startswith("never"):
        return Finding("expiry", True, f"{kind}: {expiry}")
    fix = "Once they have expired, Skyfare cannot remove this account's machines. Renew them before then."
    if expiry == UNKNOWN:
        return Finding.untried("expiry", f"{kind}: {expiry}", f"{fix} To have the date shown, connect with --expires.")
    return Finding("expiry", False, f"{kind}: {expiry}", fix, optional=True)


def _unknown_region(account: CloudAccount) -> str:
    """Clouds open regions sooner than we release, so they judge the names that our table lacks."""
    form = account.descriptor.settings
    if not (unlisted := form.unlisted_regions(account.settings)):
        return ""
    try:
        real = provider_for(account).region_names()
    except ProviderError as error:
        return f"Skyfare does not know {', '.join(unlisted)}, and the cloud could not be asked. {error}"
    wrong = [(key, region) for region, key in unlisted.items() if real is not None and region not in real]
    return no_such_region(*wrong[0], real or ()).message if wrong else ""


def _any_region(account: CloudAccount, closed: set[str]) -> str | None:
    priced = (
        offers.current(False).filter(account=account).exclude(region__in=closed).order_by("blocked", "price_per_hour")
    )
    return priced.values_list("region", flat=True).first()


def _out_of_reach(account: CloudAccount) -> str:
    """Another account's credentials would find none of our machines, and call them gone while they still bill."""
    working = Attempt.objects.filter(offer__account=account, ended_at=None, started_at__isnull=False)
    attempts = list(working.exclude(phase=Phase.DRAINING).select_related("offer", "run")[:20])
    provider = provider_for(account)
    return "" if not attempts or any(provider.machines(each.group) for each in attempts) else attempts[0].run.name


def _offers(account: CloudAccount, *, afresh: bool) -> Finding:
    current = offers.current(account.simulated).filter(account=account)
    if afresh or not current.exists():
        polling.poll_now(account.pk)
        account.refresh_from_db()
    gpus = current.filter(count__gt=0)
    free = gpus.filter(blocked="").count()
    detail = f"{current.count():,} priced, {gpus.count():,} with GPUs, {free:,} of those not known to be blocked"
    if not account.enabled:
        return Finding("offers", False, f"{CLOUD_NAMES[account.cloud]} is turned off", "Turn it on in /admin/.")
    if account.poll_problem or not free:
        return Finding("offers", False, f"{detail}. {account.poll_problem}".strip(), optional=current.exists())
    return Finding("offers", True, detail)


def _merged(findings: list[Finding]) -> list[dict[str, Any]]:
    """One line for what many regions have in common. Findings in different states never share a line."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for each in findings:
        groups.setdefault((each.name, each.state), []).append(each)
    merged = []
    for group in groups.values():
        regions: dict[str, list[str]] = {}
        for each in group:
            regions.setdefault(each.detail, []).extend(filter(None, [each.region]))
        details = [text + _places(places, counted=group[0].ok) for text, places in regions.items()]
        fix = next((each.fix for each in group if each.fix), "")
        merged.append(asdict(replace(group[0], detail="; ".join(details), fix=fix, region="", closes_region=False)))
    return merged


def _places(regions: list[str], *, counted: bool) -> str:
    if counted and len(regions) > 4:
        return f" ({len(regions)} regions)"
    return f" ({', '.join(regions)})" if regions else ""


def _finding_json(finding: Finding) -> dict[str, Any]:
    keys = ("name", "state", "ok", "detail", "fix", "optional")
    return {key: getattr(finding, key) for key in keys}
