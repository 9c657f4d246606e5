"""Sweeps that are quoted owned machines."""

from jobs.experiments import sweeps, turns
from jobs.models import Run
from tests.jobs.experiments.sweeping import asked
from tests.owned.lab import OWNED


def places(lab, sweep):
    for _ in range(4):
        turns.drive(sweep.pk)
        lab.settle()
    return [lab.where(run) for run in Run.objects.order_by("pk")]


def test_runs_that_may_overflow_are_quoted_and_given_turns_at_the_clouds_price(lab):
    # What is left pays for two starts at $1.50 an hour.
    request = asked(lab.world, 9, lab.task(fallback="auto-upgrade", expected_duration="1h"), max_cost="0.45")
    quote = sweeps.quote(*request)
    assert (quote["price_per_hour"], quote["expected_cost"]) == (None, None)
    assert quote["notes"][-1].endswith("billed by a cloud: $1.50/hr each, or $13.50/hr with 9 at once.")
    assert places(lab, sweeps.submit(*request)) == [OWNED] * 4 + ["aws"] * 2 + ["queued"] * 3


def test_runs_that_were_promised_owned_machines_wait_for_them_under_any_limit(lab):
    request = asked(lab.world, 6, lab.task(), max_cost="0.01")
    assert sweeps.quote(*request)["price_per_hour"] == "0.00"
    assert sorted(places(lab, sweeps.submit(*request))) == [OWNED] * 4 + ["waiting"] * 2
