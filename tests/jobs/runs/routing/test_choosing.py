from decimal import Decimal

import pytest

from jobs.models import FallbackPolicy
from jobs.reconciler import step
from jobs.reconciler.machines import calls
from jobs.runs import actions, migration_costs
from pricing import evidence, transfers
from pricing.models import Evidence, Latency, Offer
from pricing.transfers import Place
from providers.models import CloudAccount
from skyfare.errors import BadInput
from tests.servers import THREE_CLOUDS

AWS, GCP, AZURE = THREE_CLOUDS
NO_AWS, NO_GCP = AWS.replace(",50", ",0"), GCP.replace(",50", ",0")
DATASET = {"uri": "s3://data/imagenet", "size_gb": 2000, "region": "us-east-1"}


def best(quote):
    return quote.candidates[0]["provider"], quote.candidates[0]["zone"]


def test_two_terabytes_keep_a_short_job_beside_its_bucket_and_not_a_long_one(world):
    quote = world.quote(dataset=DATASET, expected_duration="2h")
    assert best(quote) == ("aws", "us-east-1a")
    assert "reading the dataset from here costs $180.00 in egress" in quote.candidates[1]["reasons"]
    assert best(world.quote(dataset=DATASET, expected_duration="400h"))[0] == "gcp"


def test_saves_that_must_leave_their_cloud_are_charged_by_the_hour():
    data = transfers.JobData(checkpoint_gb=50, saves_per_hour=2, remote_saves_from="gcp")
    assert [data.costs(Place(cloud, "region"))[2] for cloud in ("gcp", "aws")] == [Decimal(12), 0]


def test_a_tie_goes_by_distance_until_agents_have_measured(world):
    world.market(*(AWS.replace("us-east-1a", zone) for zone in ("ap-south-1a", "eu-west-1a", "us-west-2a")))
    dataset = {"uri": "gs://data/small", "size_gb": 1, "region": "europe-west4"}
    assert best(world.quote(dataset=dataset))[1] == "eu-west-1a"

    offer, bucket = Offer.objects.get(zone="eu-west-1a"), Place("gcp", "europe-west4")
    transfers.record_latency(offer, bucket, 500)
    assert not Latency.objects.exists()  # the sandbox's word is not kept
    offer.account = CloudAccount(cloud="aws")
    transfers.record_latency(offer, bucket, 500)
    assert best(world.quote(dataset=dataset))[1] == "ap-south-1a"


def test_one_runs_reclaims_teach_the_next_run_until_they_fade(world):
    for _ in range(4):
        run = world.submit(resources={"accelerators": "A100:8", "cloud": "gcp"})
        world.settle(minutes=5)
        world.settle(minutes=5)
        world.reclaim(run)
        actions.cancel(run.user, run)
    assert evidence.reclaims_per_hour(Offer.objects.get(provider="gcp")) > 0.5
    assert best(world.quote())[0] == "aws"
    world.settle(days=30)
    assert best(world.quote())[0] == "gcp"


def test_a_refusal_is_evidence_and_the_run_goes_on_to_the_next_offer(world):
    world.cloud.dry_zones.add("us-central1-a")
    run = world.submit()
    world.settle()
    assert world.path(run) == [("aws", "")]
    assert {row.offer.provider: row.record["up"] for row in Evidence.objects.all()} == {"gcp": False, "aws": True}


def test_failover_tries_the_same_region_first(world):
    run = world.submit(resources={"accelerators": "A100:8", "job_recovery": "FAILOVER"})
    world.settle()
    world.reclaim(run)
    assert world.path(run) == [("gcp", "reclaimed"), ("gcp", "")]


def test_a_policy_edit_reaches_a_waiting_run_and_its_wait_is_kept(world):
    world.market(NO_AWS, NO_GCP, AZURE)
    run = world.submit()
    assert "gcp a2-highgpu-8g (spot) in us-central1-a: sold out; " in world.reason(run)
    assert world.reason(run).endswith("is in stock, but ruled out: wait-for-spot does not pay more for on-demand.")
    FallbackPolicy.objects.filter(name="wait-for-spot").update(mode="auto-upgrade", wait_minutes=10)
    world.settle(minutes=9)
    assert "On-demand takes over by" in world.reason(run)
    world.settle(minutes=1)
    assert world.path(run) == [("azure", "")]


def test_allowed_clouds_hold_during_recovery(world):
    FallbackPolicy.objects.create(name="google", mode="auto-upgrade", clouds=["gcp"])
    run = world.submit(fallback="google")
    world.settle()
    world.market(AWS, NO_GCP, AZURE)
    world.reclaim(run)
    assert (world.path(run), world.running()) == ([("gcp", "reclaimed")], [])


@pytest.mark.parametrize(
    ("timing", "problem"),
    [
        ({"deadline": "10h", "expected_duration": "20h"}, "It is 10 h away, and the job needs 20 h of work"),
        ({"deadline": "2001-01-01T00:00Z"}, "It has passed"),
    ],
)
def test_an_impossible_deadline_is_refused(world, timing, problem):
    with pytest.raises(BadInput, match=problem):
        world.submit(**timing)


def test_a_deadline_that_cannot_be_planned_for_says_so(world):
    assert "expected_duration" in world.quote(deadline="10h").notes[0]
    limited = world.quote(deadline="10h", expected_duration="5h", limits={"max_price_per_hour": 10})
    assert "not sure to be met" in limited.notes[0]


def test_a_deadline_counts_only_the_work_that_was_saved(world):
    run = world.submit(deadline="30h", expected_duration="10h")
    world.settle()
    world.settle(hours=4)
    world.save(run)
    world.settle(hours=1)
    world.market(NO_AWS, NO_GCP, AZURE)
    world.reclaim(run)
    assert "On-demand takes over by" in world.reason(run)
    assert (run.review_at - run.queued_at).total_seconds() == 23 * 3600 - 2 * 8  # 6 h to do, 1 h at risk, 2 starts
    world.settle(hours=17.9)
    assert world.path(run)[-1] == ("azure", "")


def test_the_hooks_progress_stands_in_for_an_expected_duration(world):
    run = world.submit(deadline="10h")
    world.settle()
    world.settle(hours=1)
    world.report(run, step=101, total_steps=1000)
    world.save(run, step=101)
    world.reclaim(run)
    assert world.path(run) == [("gcp", "reclaimed"), ("azure", "")]  # 8.9 h are left, so AWS spot is too great a risk


def started(world, **task):
    world.market(AWS, NO_GCP, AZURE)
    run = world.submit(**{"expected_duration": "20h"} | task)
    world.settle()
    world.market(AWS, GCP.replace("7.41", "5"), AZURE)
    return run


def test_a_running_job_moves_once_it_has_a_checkpoint_and_then_stays(world):
    run = started(world)
    world.settle(minutes=5)
    assert world.path(run) == [("aws", "")]
    world.save(run)
    world.settle(minutes=1)
    assert world.path(run) == [("aws", "moved"), ("gcp", "")]
    assert run.events.filter(reason__contains="repays the move").exists()
    world.save(run)
    world.settle(minutes=1)
    assert (len(world.path(run)), len(world.cloud.groups)) == (2, 1)


def test_a_large_checkpoint_or_the_policy_keeps_a_job_where_it_is(world):
    FallbackPolicy.objects.create(name="still", mode="wait-for-spot", move_to_save=False)
    for task, size in (({"fallback": "still"}, 1000), ({}, 10**12)):
        run = started(world, **task)
        world.save(run, size)
        world.settle(minutes=1)
        assert world.path(run) == [("aws", "")]


def test_a_refused_move_leaves_the_job_undisturbed(world):
    run = started(world)
    world.cloud.dry_zones.add("us-central1-a")
    world.save(run)
    events = run.events.count()
    world.settle(minutes=1)
    assert run.attempts.filter(end_reason="refused").count() == 1
    assert (world.path(run), run.events.count()) == ([("aws", "")], events)


def test_cancelling_in_the_middle_of_a_move_leaves_no_machine(world):
    run = started(world)
    world.save(run)
    world.clock.shift(60)
    step.reconcile(run.pk)
    calls.call_cloud(run.attempts.get(phase="standby").pk)
    assert len(world.cloud.groups) == 2
    actions.cancel(run.user, run)
    world.settle(minutes=1)
    step.reconcile(run.pk)
    world.settle()
    assert not world.cloud.groups


def test_an_upgraded_run_returns_to_spot(world):
    world.market(NO_AWS, NO_GCP, AZURE)
    run = world.submit(fallback="auto-upgrade")
    world.settle()
    world.market()
    world.report(run, step=1, total_steps=1000)
    world.settle(minutes=1)
    assert world.path(run) == [("azure", "moved"), ("gcp", "")]


def test_retrying_a_run_that_succeeded_is_no_move(world):
    run = world.submit()
    world.settle()
    world.finish(run)
    actions.retry(run.user, run)
    world.settle()
    assert len(world.path(run)) == 2 and world.running() == [run]
    assert migration_costs.of_runs([run]) == {run.pk: []} and not run.events.filter(reason__startswith="Moved")
