"""Lets an admin choose the teams that may use an account's owned machines, and moves the others' runs off them."""

from collections.abc import Sequence
from typing import Any

from django.db import transaction
from django.db.models import F

from accounts.access import require_admin
from accounts.models import Team, User, audit
from jobs.locks import locked
from jobs.models import WANTED, Attempt, EndReason, Phase
from jobs.runs import ending
from jobs.scheduling import wake, wake_waiting
from providers.models import CloudAccount
from skyfare.errors import BadInput
from skyfare.spec.base import did_you_mean

SAVE_SECONDS = 120


def describe(account: CloudAccount) -> dict[str, Any]:
    """`teams` is None where every team may use it."""
    return {"account": account.name, "teams": account.team_names}


def allow(user: User, account: CloudAccount, names: Sequence[str] | None) -> None:
    """None opens the account to every team, and an empty list closes it to all."""
    require_admin(user, "choose who may use an account")
    if not account.descriptor.owned:
        fix = "Limit what a team buys there with a budget or a fallback policy."
        raise BadInput(f"{account} is a cloud's account, and only your own machines are kept for some teams. {fix}")
    known = {team.name: team for team in Team.objects.all()}
    folded = {name.casefold(): team for name, team in known.items()}
    teams = []
    for name in names or ():
        if not (team := known.get(name) or folded.get(name.casefold())):
            hint = did_you_mean(name, list(known)) or " Create it on the Teams page first."
            raise BadInput(f"There is no team {name}.{hint}", field="teams")
        teams.append(team)
    with transaction.atomic():
        account.restricted = names is not None
        account.save(update_fields=["restricted"])
        account.teams.set(teams)
        audit(user, "account.teams", account, teams=account.team_names)
        wake_waiting()
    end_lost_access()


def end_lost_access() -> None:
    """Runs save and leave machines that their team may no longer use. A relabel can bring that about too."""
    held = Attempt.objects.filter(ended_at=None, phase__in=[*WANTED, Phase.KEPT], offer__account__restricted=True)
    allowed = held.filter(offer__account__teams=F("run__team"))
    barred = held.exclude(pk__in=allowed.values("pk"))
    for pk, run_id in list(barred.values_list("pk", "run")):
        with locked(run_id) as run:
            for attempt in barred.filter(pk=pk):
                why = f"The team {run.team} may no longer use {attempt.offer.account}."
                if attempt.phase == Phase.LIVE:
                    ending.relocate(run, attempt, EndReason.LIMIT, why, SAVE_SECONDS)
                elif attempt.phase == Phase.KEPT:
                    ending.release(run, attempt)
                else:
                    ending.retire(run, attempt, EndReason.PROBED, why)
                    wake(run)
