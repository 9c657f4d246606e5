"""What a run does when its owned machines are full, and what its owner is told of that before and after."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from jobs.models import Attempt, EndReason, FallbackPolicy, Kind, Run
from jobs.runs.ending import failed_on_coming_home
from jobs.runs.routing import placement, pools
from jobs.storage.history import tell_owner
from pricing import router
from pricing.quotes import Advice, Situation
from providers.access import any_owned, barred_accounts
from providers.models import CLOUD_NAMES
from skyfare.display import duration_text, money

STAYS_OUT = timedelta(minutes=10)  # after owned machines were taken from it. It doubles each time
LONGEST_OUT = timedelta(hours=12)
HOW_TO_BURST = "To let it, name a policy, as with `fallback: auto-upgrade`."


def with_owned_machines(situation: Situation, run: Run, held: Sequence[Attempt], now: datetime) -> Situation:
    """`held` is the attempts that the job has been on."""
    job, policy, progress = replace(situation.job, owned_only=run.owned_only), situation.policy, situation.progress
    if not any_owned():
        return replace(situation, job=job)
    if rules := _policy_of(run):
        policy = replace(policy, wait_for_owned=rules.wait_for_owned, come_home=rules.come_home)
    lost = [each.released_at or now for each in held if each.offer.owned and each.end_reason in pools.TAKEN_AWAY]
    unfit = {
        each.offer.account_id for each in held if each.end_reason == EndReason.FAILED and failed_on_coming_home(each)
    }
    progress = replace(
        progress,
        in_a_cloud=bool(held) and not held[-1].offer.owned and held[-1].created_at >= run.queued_at,
        home_after=lost[-1] + min(STAYS_OUT * 2 ** min(len(lost) - 1, 10), LONGEST_OUT) if lost else None,
    )
    return replace(
        situation,
        job=job,
        policy=policy,
        progress=progress,
        barred=barred_accounts(run.team_id) | unfit,
        rooms=lambda offers: pools.rooms(run, offers),
    )


def _policy_of(run: Run) -> FallbackPolicy | None:
    """A team's default policy speaks for its on-demand runs too, which have no policy of their own."""
    named = run.policy if run.task.fallback else None
    return named or FallbackPolicy.objects.filter(default_for=run.team_id or 0).first() or run.policy


def promise(run: Run, advice: Advice) -> None:
    """Holds a new run to the owned machines that it was quoted, and says in the quote when it would buy others."""
    if not any(each.offer.owned for each in advice.matches.values()):
        return
    cloud, at_home = advice.decision.candidates.best_cloud(), bool(advice.chosen and advice.chosen.offer.owned)
    run.owned_only = run.kind != Kind.REPLICA and (cloud is None or (at_home and not run.task.fallback))
    if at_home:
        advice.quote.notes.append("These are your own machines. Their rate is internal, and no cloud bills it.")
    if note := _outlook(run, advice, cloud, at_home):
        advice.quote.notes.append(note)


def _outlook(run: Run, advice: Advice, cloud: router.Offer | None, at_home: bool) -> str:
    if cloud is None:
        return "While your own machines are full it waits for them, and it never goes to a cloud."
    rules = _policy_of(run)
    if advice.chosen and not at_home:
        if not advice.decision.candidates.allows_owned():
            return ""
        returns = run.kind == Kind.JOB and (rules is None or rules.come_home)
        back = " It moves to them from its checkpoint once they have room and that pays." * returns
        return f"This is a cloud, which bills for it: your own machines {_why_not(advice)}.{back}"
    where = f"a cloud, which would now be {CLOUD_NAMES[cloud.provider]} at {money(cloud.price_per_hour)}/hr"
    wait, for_deadline = _when(run, rules)
    if wait is None and for_deadline:
        return f"Whenever they have no room for it, it waits. Only to meet its deadline does it go to {where}."
    if wait is None:
        how = f" {HOW_TO_BURST}" * run.owned_only
        return f"Whenever they have no room for it, it waits, and does not go to a cloud.{how}"
    sooner = ", or sooner for its deadline," if for_deadline else ""
    when = f"after {duration_text(wait.total_seconds())}{sooner}" if wait else "at once"
    who = "a replica" if run.kind == Kind.REPLICA else "it"
    return f"Whenever your own machines have no room for it, {who} goes {when} to {where}."


def _when(run: Run, rules: FallbackPolicy | None) -> tuple[timedelta | None, bool]:
    """How long it waits for owned machines before it goes to a cloud, and whether its deadline may take it there."""
    wait = None if run.owned_only else rules.wait_for_owned if rules else timedelta(0)
    return wait, bool(run.task.deadline and (run.policy is None or run.policy.upgrade_for_deadline))


def cloud_instead(run: Run, advice: Advice) -> router.Offer | None:
    """What a new run would buy if it found its owned machines full. None if it would only wait for them."""
    wait, for_deadline = _when(run, _policy_of(run))
    return advice.decision.candidates.best_cloud() if wait is not None or for_deadline else None


def _why_not(advice: Advice) -> str:
    has_room = any(each.owned and not each.unavailable for each in advice.decision.candidates.allowed())
    return "would cost more in egress, or the task prefers this" if has_room else "have no room for it now"


def tell_if_stranded(run: Run, advice: Advice) -> None:
    """No other run's end would help it, and it never buys machines, so it could wait unnoticed for ever."""
    if run.owned_only and not (advice.decision.candidates.allows_owned() or advice.decision.review_at):
        tell_owner(run, "It waits for your own machines, which are gone, too few or closed to it, and buys no others.")


def on_attempt_started(attempt: Attempt, **_: Any) -> None:
    """Tells the owner when a run that has only had owned machines gets its first ones in a cloud."""
    run = attempt.run
    if attempt.offer.owned or attempt.is_probe or run.kind == Kind.REPLICA or not (run.owned_only or any_owned()):
        return
    before = run.attempts.exclude(pk=attempt.pk).exclude(end_reason=EndReason.PROBED).select_related("offer")
    at_home = [each.offer.owned for each in before if each.number or each.offer.owned]
    if all(at_home) and (at_home or run.owned_only):
        tell_owner(run, f"It has left your own machines, and is now billed for {placement.described(run, attempt)}.")
