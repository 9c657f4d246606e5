from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from pricing.router import Job, Offer, Policy, Progress, Signal, decide

NOW = datetime(2026, 6, 1, tzinfo=UTC)
AWS = Offer(1, "aws", "us-east-1", "us-east-1a", "p4d.24xlarge", "spot", Decimal("8.23"))
GCP = Offer(2, "gcp", "us-central1", "us-central1-a", "a2-highgpu-8g", "spot", Decimal("7.41"))
AZURE = Offer(3, "azure", "eastus", "eastus", "ND96asr_v4", "on-demand", Decimal("14.09"))
MARKET = [AWS, GCP, AZURE]
DRY = [AWS._replace(unavailable="sold out"), GCP._replace(unavailable="sold out"), AZURE]
UPGRADE = Policy("auto-upgrade")


def ask(offers=MARKET, job=None, signals=None, policy=UPGRADE, now=NOW, **progress):
    return decide(job or Job(), offers, signals or {}, policy, Progress(**progress), now)


def test_with_no_evidence_the_lower_price_wins():
    decision = ask()
    assert (decision.action, decision.offer) == ("launch", GCP)
    assert [(c.offer, c.selected) for c in decision.candidates] == [(GCP, True), (AWS, False), (AZURE, False)]


def test_after_a_reclaim_the_next_cheapest_offer_wins_unless_there_is_no_other():
    assert ask(reclaims=1, reclaimed_from=GCP.id).offer == AWS
    assert ask([GCP], reclaims=1, reclaimed_from=GCP.id).offer == GCP


def test_frequent_reclaims_outweigh_a_lower_price():
    decision = ask(signals={GCP.id: Signal(reclaims_per_hour=2)})
    assert decision.offer == AWS
    assert "reclaim" in " ".join(decision.candidates[1].reasons)


@pytest.mark.parametrize(
    ("mode", "action", "give_up"),
    [("auto-upgrade", "launch", False), ("wait-for-spot", "wait", False), ("fail-fast", "stop", True)],
)
def test_the_mode_says_what_happens_when_no_spot_offer_fits(mode, action, give_up):
    decision = ask(DRY, policy=Policy(mode))
    assert (decision.action, decision.give_up) == (action, give_up)


def test_an_upgrade_waits_as_long_as_the_policy_says():
    policy = Policy("auto-upgrade", wait=timedelta(minutes=10))
    assert ask(DRY, policy=policy, waiting_since=NOW - timedelta(minutes=9)).action == "wait"
    assert ask(DRY, policy=policy, waiting_since=NOW - timedelta(minutes=10)).offer == AZURE


@pytest.mark.parametrize("mode", ["auto-upgrade", "wait-for-spot", "fail-fast"])
def test_on_demand_no_dearer_than_spot_competes_under_every_policy(mode):
    bargain = AZURE._replace(price_per_hour=Decimal("7.41"))
    assert ask([*DRY[:2], bargain], policy=Policy(mode)).offer == bargain


def test_an_on_demand_task_never_takes_spot():
    assert ask(job=Job(spot=False), policy=Policy("wait-for-spot")).offer == AZURE


def test_the_order_of_preference_beats_the_price():
    assert ask([AWS, GCP._replace(rank=1)]).offer == AWS


def test_limits_hold_during_recovery():
    decision = ask(DRY, Job(max_price_per_hour=Decimal(12)), reclaims=1, reclaimed_from=GCP.id)
    assert decision.action == "wait"
    job = Job(duration=timedelta(hours=10), max_cost=Decimal(100))
    assert ask(job=job).offer == GCP
    assert ask(job=job, spent=Decimal(50)).action != "launch"
