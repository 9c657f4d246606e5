"""The router's one entry point."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pricing.router.costs import Option, price_options, work_of
from pricing.router.deadlines import Slack, time_left
from pricing.router.owned import hold_back_clouds, worth_coming_home
from pricing.router.parameters import FITTED, Parameters
from pricing.router.reasons import Ranking, name, why_none_fits
from pricing.router.rules import Rules
from pricing.router.speeds import OVER_TIME, TOO_SLOW, net_speed, rule_out_slow
from pricing.router.survival import hours
from pricing.router.types import HOUR, Action, Job, Offer, Policy, Progress, Signal

MOVE_MARGIN = 0.05  # of the present price, with the move's own costs counted
SETTLE_RESTARTS = 4  # after a move by choice, the job stays for this many restarts' time
MAX_REFUSED_MOVES = 3
OWNED_FIRST = "your own machines have room, and are already paid for"
TIE = 1.005
WAIT_ABOVE = 1.25  # no job waits for another offer unless those in stock cost this many times as much
SEEN_UP = 5 / 60  # hours of uptime, without which a sold-out offer is not worth waiting for


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    reason: str
    candidates: Ranking  # every offer, best first
    offers: Sequence[Offer] = ()  # to launch, each if the ones before it refuse; or the one to stay on
    review_at: datetime | None = None  # ask again by then, even if nothing has changed
    probes: Sequence[Offer] = ()  # worth a look while the job waits or stays, the most promising first
    slack: Slack | None = field(default=None, compare=False)  # what time was worth, under a deadline

    @property
    def give_up(self) -> bool:
        return self.action == "stop"

    @property
    def offer(self) -> Offer | None:
        return self.offers[0] if self.offers else None


def decide(
    job: Job,
    offers: Sequence[Offer],
    signals: Mapping[int, Signal],
    policy: Policy,
    progress: Progress,
    now: datetime,
    parameters: Parameters = FITTED,
) -> Decision:
    """What the job should do now. `signals` is keyed by offer id and may leave offers out."""
    choice = _Choice(job, offers, signals, policy, progress, now, parameters)
    return choice.without_machines() if progress.running_on is None else choice.while_running()


class _Choice:
    def __init__(
        self,
        job: Job,
        offers: Sequence[Offer],
        signals: Mapping[int, Signal],
        policy: Policy,
        progress: Progress,
        now: datetime,
        p: Parameters,
    ) -> None:
        self.job, self.policy, self.progress, self.now = job, policy, progress, now
        self.rules = rules = Rules(job, offers, policy, progress)
        work = work_of(job, progress, p)
        self.options = options = price_options(work, offers, signals, rules, progress.running_on, hours(now), p)
        self.left = work.left
        self.speed = options[0].offer.speed if options else 1  # at which the slack is counted
        if any(each.offer.speed != self.speed for each in options):
            rule_out_slow(options, job, progress, now)
            self.speed = net_speed(options)
        self.hold = hold_back_clouds(options, rules, progress, now)
        self.held = next((each for each in options if each.offer.id == progress.running_on), None)
        self.open = [each for each in options if each.open and each is not self.held]
        self.on_demand = [each for each in self.open if not each.outlook]
        self.wait_ends = (progress.waiting_since or now) + policy.wait
        self.net_at: datetime | None = None  # when waiting would bring the job down to the safety net
        self.slack: Slack | None = None
        if job.spot and job.deadline and job.duration is not None:
            slack, net = time_left(job, progress, now, self.speed)
            self.net_at = now + slack - net
            spot = [each for each in options if each.outlook and not each.objection]
            sure = [each for each in options if not (each.outlook or each.objection or each.offer.owned)]
            fallback = min([each.price for each in sure], default=0)
            if slack >= net and any(each.price < fallback for each in spot):
                self.slack = Slack(work, (slack - net) / HOUR, spot, fallback, self.held, p, self.speed)
        self.out_of_slack = self.net_at is not None and now > self.net_at
        self.uses_slack = policy.mode == "auto-upgrade" and policy.use_slack and self.slack is not None
        patient = policy.mode == "wait-for-spot" or self.uses_slack or now < self.wait_ends
        self.may_wait = patient and not rules.over_max_reclaims

    def without_machines(self) -> Decision:
        if self.out_of_slack and self.on_demand:
            self._pass_over((each for each in self.open if each.outlook), "a reclaim would now miss the deadline")
            return self._answer("launch", "only on-demand is now sure to meet the deadline", self.on_demand)
        if waiting := self._wait_for_room():
            return waiting
        upgrades = [each for each in self.on_demand if each.upgrade and not each.passed_over]
        fitting = [each for each in self.open if not (each.upgrade or each.passed_over)]
        scarce = False
        if self.slack and self.may_wait and upgrades and len(upgrades) == len(self.on_demand):
            fallback = min(upgrades, key=self._order)
            fallback.effective = self.slack.effective_on_demand(fallback)
            scarce = fallback.effective < self.slack.worth and (self.rules.for_deadline or self.uses_slack)
            fitting = self._worth_the_slack(fitting, fallback.effective if scarce else self.slack.worth, fallback)
        if fitting:
            self._pass_over(upgrades, "on-demand is the fallback for when no spot offer fits")
            ordered = len({each.offer.rank for each in fitting}) > 1
            measure = "effective price" if self.slack else "expected cost"
            why = f"the lowest {measure} of the offers that fit" + " and that the task prefers" * ordered
            if (best := min(fitting, key=self._order).offer).reserved or best.owned:
                why = OWNED_FIRST if best.owned else "a capacity reservation there has room, and is already paid for"
            return self._answer("launch", why, fitting)
        if upgrades and self.rules.over_max_reclaims:
            return self._answer("launch", "the run has had more reclaims than its policy allows", upgrades)
        if upgrades and self.policy.mode == "auto-upgrade" and not self.may_wait:
            return self._answer("launch", "no spot offer fits, so the policy upgrades to on-demand", upgrades)
        if scarce:
            why = "the slack is below its reserve, and on-demand now keeps what is left for spot later"
            return self._answer("launch", why, upgrades)
        return self._wait(upgrades)

    def _worth_the_slack(self, fitting: list[Option], otherwise: float, fallback: Option) -> list[Option]:
        """The offers that beat waiting, or on-demand if that is better. No job waits for better than the market has."""
        assert self.slack
        near_best = 0.0
        if otherwise == self.slack.worth:
            known = [
                each for each in self.slack.spot if each.open or (each.outlook and each.outlook.up_hours > SEEN_UP)
            ]
            near_best = min(min([each.rate for each in known], default=0) * WAIT_ABOVE, fallback.cost / self.left)
        kept = [
            each for each in fitting if self._score(each) < otherwise or each.rate < near_best or each.offer.reserved
        ]
        if not kept:
            self._pass_over(fitting, "too expensive, or too likely to be reclaimed, to spend the deadline's slack on")
        return kept

    def _wait_for_room(self) -> Decision | None:
        """A few minutes' wait beats buying what costs much more, or what the task likes less, for the whole job."""
        soon = [each for each in self.options if each.offer.reopens_by and not each.objection]
        if not soon:
            return None
        best = min(soon, key=lambda each: (each.upgrade, each.offer.rank, each.price, each.offer.id))
        standing = best.upgrade, best.offer.rank
        worse = [
            each
            for each in self.open
            if (each.upgrade, each.offer.rank) > standing
            or ((each.upgrade, each.offer.rank) == standing and each.price > best.price * WAIT_ABOVE)
        ]
        worse = [each for each in worse if not each.offer.reserved]
        self._pass_over(worse, f"{name(best.offer)} is about to reopen")
        if len(worse) < len(self.open):
            return None
        times = [best.offer.reopens_by, self.net_at]
        return self._answer("wait", f"{name(best.offer)}: {best.offer.unavailable}", review_at=min(filter(None, times)))

    def _wait(self, upgrades: Sequence[Option]) -> Decision:
        self._pass_over(upgrades, "there is still time to wait for spot")
        why = why_none_fits(self.options, self.job.spot, lambda offer: bool(self.rules.outside(offer)))
        if self.hold:
            then = f". It goes to a cloud by {self.hold.until:%Y-%m-%d %H:%M} UTC" if self.hold.until else ""
            return self._answer("wait", why + then, review_at=self.hold.until)
        fails = self.policy.mode == "fail-fast"
        if (fails and not self.may_wait) or (self.rules.over_max_reclaims and not self.rules.may_upgrade):
            return self._answer("stop", why)
        times = [self.net_at] if upgrades else []
        if self.may_wait and self.policy.mode != "wait-for-spot" and not self.uses_slack and (fails or upgrades):
            times.append(self.wait_ends)
        if until := min(filter(None, times), default=None):
            then = "It fails" if fails and until == self.wait_ends else "On-demand takes over"
            why += f". {then} by {until:%Y-%m-%d %H:%M} UTC"
        return self._answer("wait", why, review_at=until, probes=self._probes(self.slack.worth) if self.slack else ())

    def while_running(self) -> Decision:
        held, job, policy, progress = self.held, self.job, self.policy, self.progress
        if held is None:
            return self._stay("its offer is no longer listed")
        if progress.reserved:
            return self._stay("its capacity reservation is paid for either way")
        settling = progress.moved_at is not None and self.now < progress.moved_at + SETTLE_RESTARTS * job.restart
        if progress.movable and not settling and (home := self._homes(held)):
            return self._answer("launch", OWNED_FIRST, home)
        if not (job.spot or held.offer.owned):
            return self._stay("the task asks not to be interrupted")
        if not progress.movable:
            return self._stay("the job has no checkpoint to move with")
        in_time = [each for each in self.open if each.offer.speed > held.offer.speed]
        if held.objection in (TOO_SLOW, OVER_TIME) and in_time:
            sure = [each for each in in_time if not (self.out_of_slack and each.outlook)]
            return self._answer("launch", f"{name(held.offer)} is {held.objection}", sure or in_time)
        if held.offer.owned:
            return self._stay("it is on your own machines, which are already paid for")
        if self.out_of_slack:
            slack, net = time_left(job, progress, self.now, self.speed)
            if held.outlook and self.on_demand and job.restart <= slack < net - job.restart:
                self._pass_over((each for each in self.open if each.outlook), "a reclaim would now miss the deadline")
                return self._answer("launch", "a reclaim would now miss the deadline", self.on_demand)
            return self._stay("the deadline leaves no time for a move")
        if not (policy.return_to_spot if held.upgrade else policy.move_to_save):
            return self._stay(f"the policy does not {'return to spot' if held.upgrade else 'move a job to save money'}")

        paying = self._hourly(held) if held.outlook else held.price
        better = [
            each
            for each in self.open
            if self._hourly(each) < paying - MOVE_MARGIN * held.price
            and each.offer.rank <= held.offer.rank
            and each.offer.id not in progress.reclaimed_from
            and not (each.upgrade or each.offer.owned)
            and not (each.outlook and progress.refused_moves >= MAX_REFUSED_MOVES)
        ]
        if better and not settling:
            return self._answer("launch", f"the saving over {name(held.offer)} repays the move", better)
        why = "the job has only just moved" if better else "no saving would clearly repay a move"
        return self._stay(why, self._probes(paying))

    def _homes(self, held: Option) -> list[Option]:
        progress = self.progress
        put_off = progress.refused_moves >= MAX_REFUSED_MOVES or self.now < (progress.home_after or self.now)
        if held.offer.owned or put_off or not self.policy.come_home:
            return []
        return worth_coming_home(held, self.open, self.job, progress, self.left, MOVE_MARGIN, self.now)

    def _probes(self, paying: float) -> list[Offer]:
        if not (self.slack and self.policy.probe):
            return []
        found = self.slack.worth_probing(self.job, float(self.progress.spent_on_probes), paying)
        return [each.offer for each in found if not self.held or each.offer.rank <= self.held.offer.rank]

    def _stay(self, why: str, probes: Sequence[Offer] = ()) -> Decision:
        self._pass_over(self.open, why)
        return self._answer("stay", why, [self.held] if self.held else [], probes=probes)

    def _pass_over(self, options: Iterable[Option], why: str) -> None:
        for option in options:
            option.passed_over = why

    def _hourly(self, option: Option) -> float:
        return option.rate if option.effective is None else option.effective

    def _score(self, option: Option) -> float:
        """For an hour. Under a deadline, spot is also charged for the time that it may lose."""
        return option.effective if option.outlook and option.effective is not None else option.cost / self.left

    def _order(self, option: Option) -> tuple[Any, ...]:
        offer = option.offer
        lost = offer.id in self.progress.reclaimed_from and not offer.owned  # a pool has other machines
        paid_for = offer.reserved or (offer.owned and not option.cost)
        price = (-offer.speed, offer.internal_per_hour) if offer.owned else (0, offer.price_per_hour)  # fastest first
        names = offer.provider, offer.zone, offer.instance_type, offer.id
        return lost, offer.rank, not paid_for, self._score(option), price, offer.latency_ms, *names

    def _answer(
        self,
        action: Action,
        why: str,
        chosen: Sequence[Option] = (),
        review_at: datetime | None = None,
        probes: Sequence[Offer] = (),
    ) -> Decision:
        chosen = sorted(chosen, key=self._order)
        if action == "launch" and (nearest := self._nearest_equal(chosen)) is not chosen[0]:
            chosen = [nearest, *(each for each in chosen if each is not nearest)]
        first = chosen if action in ("launch", "stay") else []
        ranking = Ranking(self.options, first, self._order, why, self.progress, self.job.duration is not None)
        return Decision(action, why, ranking, [each.offer for each in chosen], review_at, probes, self.slack)

    def _nearest_equal(self, ranked: Sequence[Option]) -> Option:
        """Ties go to the zone nearest the dataset, but never at a higher price."""
        if (best := ranked[0]).offer.owned:
            return best
        standing, most = self._order(best)[:3], self._score(best) * TIE
        equals = [each for each in ranked if each.price <= best.price and self._score(each) <= most]
        equals = [each for each in equals if self._order(each)[:3] == standing]
        return min(equals, key=lambda each: each.offer.latency_ms)
