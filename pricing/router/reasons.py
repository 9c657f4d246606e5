"""Why each offer stands where it does, in plain words."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, overload

from pricing.router.costs import Option
from pricing.router.deadlines import PROBE_CAP, Slack
from pricing.router.rules import QUOTED_OWNED, WAITS_FOR_OWNED
from pricing.router.types import HOUR, Candidate, Job, Offer, Policy, Progress
from skyfare.display import duration_text, money

WORTH_TELLING = 0.25  # hours of uptime, or drops, in a zone's record


def name(offer: Offer) -> str:
    return f"{offer.provider} {offer.instance_type} ({'owned' if offer.owned else offer.market}) in {offer.zone}"


def why_none_fits(options: Sequence[Option], spot: bool, outside: Callable[[Offer], bool]) -> str:
    """Names the offers that the job is nearest to having. `outside` is whether its policy excludes the place."""
    if not options:
        return "no offer matches the task"
    held_back = [each for each in options if each.objection in (QUOTED_OWNED, WAITS_FOR_OWNED)]
    if held_back and not any(each.offer.owned for each in options):
        return (
            "the run was quoted your own machines, and none is now open to it. "
            "To buy others, cancel it and launch again, with `--resume-from RUN` if it has saved"
        )
    options = [each for each in options if each.offer.owned] if held_back else options
    nearest = min(
        options,
        key=lambda each: (bool(each.outlook) != spot, bool(each.objection), each.offer.price_per_hour, each.offer.id),
    )
    why = nearest.objection or nearest.offer.unavailable or nearest.passed_over
    said, text = {why}, f"no offer fits; {name(nearest.offer)}: {why.rstrip('.')}"
    # What is in stock and ruled out is what someone could change, so each market's nearest miss is named too.
    barred = [each for each in options if each.objection and not each.offer.unavailable]
    for market in ("spot", "on-demand") if spot else ("on-demand",):
        own = [each for each in barred if each.offer.market == market]
        miss = min(own, key=lambda each: (outside(each.offer), each.offer.price_per_hour, each.offer.id), default=None)
        if miss and miss.objection not in said:
            said.add(miss.objection)
            text += f"; {name(miss.offer)} is in stock, but ruled out: {miss.objection.rstrip('.')}"
    return text


def deadline_notes(slack: Slack | None, job: Job, policy: Policy) -> list[str]:
    if slack is None:
        return []
    spare, reserve = (duration_text(each * 3600) for each in (slack.spare, slack.reserve))
    notes = [
        f"The deadline leaves {spare} of slack to spend, against a reserve of {reserve} for reclaims and droughts. "
        f"That makes an hour's work worth {money(slack.worth)}, which is the effective price of waiting."
    ]
    cap = slack.probe_cap(job)
    if policy.probe and any(each.price * each.offer.speed * (job.probe / HOUR) <= cap for each in slack.spot):
        notes.append(f"Probes of other zones may add up to {money(cap)}, which is {PROBE_CAP:.0%} of on-demand.")
    return notes


class Ranking(Sequence[Candidate]):
    """Every offer, best first. Few of 20,000 are ever read, so they are sorted and explained on demand."""

    def __init__(
        self,
        options: Sequence[Option],
        chosen: Sequence[Option],
        order: Callable[[Option], Any],
        why: str,
        progress: Progress,
        to_finish: bool,
    ) -> None:
        self._options, self._chosen, self._order, self._why = options, chosen, order, why
        self._progress, self._to_finish = progress, to_finish

    @cached_property
    def _ranked(self) -> list[Option]:
        chosen = {each.offer.id for each in self._chosen}
        rest = sorted((each for each in self._options if each.offer.id not in chosen), key=self._order)
        return [*self._chosen, *sorted(rest, key=lambda each: (not each.open, bool(each.objection)))]

    def offers(self) -> list[Offer]:
        return [each.offer for each in self._ranked]

    def lacking_capacity(self) -> list[Offer]:
        return [each.offer for each in self._ranked if each.offer.unavailable and not each.objection]

    def allowed(self) -> list[Offer]:
        """Those that the job may have, now or later."""
        return [each.offer for each in self._options if each.objection in ("", WAITS_FOR_OWNED)]

    def allows_owned(self) -> bool:
        return any(each.owned for each in self.allowed())

    def allows_only_owned(self) -> bool:
        """For now."""
        return {each.offer.owned for each in self._options if not each.objection} == {True}

    def best_cloud(self) -> Offer | None:
        """What the job would buy if it had no owned machines."""
        clouds = [each for each in self._options if not each.offer.owned and each.objection in ("", WAITS_FOR_OWNED)]
        best = min(clouds, key=lambda each: (bool(each.offer.unavailable), self._order(each)), default=None)
        return best.offer if best else None

    def top_speed(self) -> float:
        return max((each.offer.speed for each in self._options), default=1)

    def allows_on_demand(self) -> bool:
        return any(not (each.outlook or each.objection) for each in self._options)

    def __len__(self) -> int:
        return len(self._options)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    @overload
    def __getitem__(self, place: int) -> Candidate: ...
    @overload
    def __getitem__(self, place: slice) -> list[Candidate]: ...
    def __getitem__(self, place: int | slice) -> Candidate | list[Candidate]:
        if isinstance(place, slice):
            return [self._candidate(each) for each in self._ranked[place]]
        return self._candidate(self._ranked[place])

    def _candidate(self, option: Option) -> Candidate:
        selected = bool(self._chosen) and option is self._chosen[0]
        eligible = selected or (option.open and not option.passed_over)
        reasons = (self._why, *_overheads(option)) if selected else self._against(option)
        seconds = round(option.hours * 3600) if self._to_finish else None
        return Candidate(option.offer, round(Decimal(option.cost), 4), eligible, selected, reasons, seconds)

    def _against(self, option: Option) -> tuple[str, ...]:
        offer = option.offer
        if why := option.objection or offer.unavailable or option.passed_over:
            return (why.rstrip("."), *(_overheads(option) if option.open and option.effective else ()))
        if offer.id in self._progress.reclaimed_from:
            return ("it has just reclaimed this run",)
        if offer.id == self._progress.running_on:
            return ("the job is running here",)
        if not self._chosen:
            return _overheads(option) or ("it could be launched now",)
        best = self._chosen[0]
        if offer.rank > best.offer.rank:
            return ("later in the task's order of preference",)
        if best.offer.owned and not (offer.owned or best.cost):
            return ("your own machines are already paid for, so they come first",)
        if best.offer.reserved and not offer.reserved:
            return ("a reservation that is already paid for comes first",)
        more, span = option.cost - best.cost, "to finish" if self._to_finish else "for an hour's work"
        if offer.latency_ms > best.offer.latency_ms and more <= best.cost * 0.005 and option.price >= best.price:
            farther = offer.latency_ms - best.offer.latency_ms
            return (f"it costs the same, but is {farther:.0f} ms farther from the data",)
        if more < -0.005:
            return ("it could lose more time than the deadline makes worthwhile", *_overheads(option))
        gap = f"{money(more)} more" if more >= 0.005 else "no less"
        extras = [f"disks, addresses and saves add {money(offer.extras_per_hour)}/hr"]
        more_extras = offer.extras_per_hour - best.offer.extras_per_hour >= Decimal("0.01")
        return (f"expected to cost {gap} {span}", *extras * more_extras, *_overheads(option))


def _overheads(option: Option) -> tuple[str, ...]:
    """What it costs beyond its price."""
    found = []
    if option.dataset >= 0.005:
        found.append(f"reading the dataset from here costs {money(option.dataset)} in egress")
    if option.checkpoint >= 0.005:
        found.append(f"bringing the checkpoint here costs {money(option.checkpoint)} in egress")
    if (view := option.outlook) and view.up_hours + view.drops >= WORTH_TELLING:
        age = f", and this one is about {duration_text(view.age * 3600)} old" * (view.chance > 0.5)
        found.append(f"windows here last about {duration_text(option.window * 3600)}{age}")
    if view and (overhead := option.paid / option.kept - 1) >= 0.01:
        rate = view.reclaim_rate
        found.append(f"restarts and reclaims{f' ({rate:.2f} an hour)' * (rate >= 0.01)} add {overhead:.0%}")
    if view and view.chance < 0.4:
        found.append(f"the chance of getting machines is {view.chance:.0%}")
    if option.effective is not None:
        found.append(f"its effective price is {money(option.effective)}/hr")
    return tuple(found)
