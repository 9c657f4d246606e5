"""What a run gets when its task names no policy, on a new installation and on an upgraded one."""

from decimal import Decimal
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from accounts.models import Role, User
from jobs.locks import locked
from jobs.models import EndReason, Execution, FallbackPolicy, Stage, State
from jobs.reconciler.step import reconcile
from jobs.runs import descriptions, submission
from jobs.runs.ending import finish, relocate
from jobs.runs.resolution import Submission
from jobs.runs.routing.situation import situation_of
from pricing import evidence, router
from pricing.models import Evidence, Offer, Sighting
from pricing.router.survival import hours
from skyfare.display import probes_text
from skyfare.spec import Task
from tests.servers import THREE_CLOUDS

AWS, GCP, AZURE = THREE_CLOUDS
NO_GCP = GCP.replace(",50", ",0")
TIMING = {"expected_duration": "20h", "deadline": "40h"}


def cheapest(**task):
    user = User.objects.get_or_create(username="ada", defaults={"role": Role.ADMIN})[0]
    task = Task.from_document({"resources": {"accelerators": "A100:8"}, "run": "true", **task})
    return submission.submit(user, Submission(task, cloud="cheapest", sandbox=True))


def test_cloud_cheapest_runs_under_the_policy_that_the_benchmark_measures(world):
    assert situation_of(cheapest(**TIMING), [], timezone.now()).policy == router.DEFAULT_POLICY


def test_only_a_deadline_with_a_duration_and_no_policy_waits_for_spot(world):
    world.market(NO_GCP, AZURE)
    patient = cheapest(**TIMING)
    others = [cheapest(), cheapest(deadline="40h"), cheapest(**TIMING, fallback="auto-upgrade")]
    world.settle()
    assert world.running() == others
    assert "On-demand takes over by" in world.reason(patient)
    assert "of slack to spend, against a reserve of" in patient.quote.notes[0]
    assert "Probes of other zones may add up to $2.8" in patient.quote.notes[1]
    world.market(GCP, AZURE)
    world.settle(hours=1)
    assert world.path(patient) == [("gcp", "")]


def test_the_wait_ends_on_demand_in_time_for_the_deadline(world):
    world.market(NO_GCP, AZURE)
    run = cheapest(**TIMING)
    world.settle(hours=10)
    assert world.path(run) == []
    world.settle(hours=6)
    assert (world.path(run), "below its reserve" in run.events.get(new="provisioning").reason) == (
        [("azure", "")],
        True,
    )


def on_demand_beside_a_flapping_zone(world):
    world.market(NO_GCP, AZURE)
    run = cheapest(expected_duration="20h", deadline="26h")
    world.settle()
    world.settle(hours=1)
    world.settle()
    world.market(GCP.replace("7.41", "11"), AZURE)
    for up in [True, False] * 3:
        evidence.observe(Offer.objects.get(provider="gcp"), up=up)
        world.clock.shift(1200)
    for _ in range(2):
        world.save(run)
        world.clock.shift(3600)
    world.save(run)
    return run


@pytest.mark.parametrize("pays", [True, False])
def test_a_probe_is_a_launch_that_is_ended_at_once_and_billed_to_the_run(world, pays):
    if not pays:
        FallbackPolicy.objects.update(probe=False)
    run = on_demand_beside_a_flapping_zone(world)
    world.settle(seconds=10)
    assert world.path(run) == [("azure", ""), *[("gcp", "probed")] * pays]
    assert (Evidence.objects.get(offer__provider="gcp").record["up"], len(world.cloud.groups)) == (pays, 1)
    assert probes_text(descriptions.describe([run])[0]).startswith("1 probe accrued $") == pays
    spent = situation_of(run, list(run.attempts.all()), timezone.now()).progress.spent_on_probes
    assert spent == pytest.approx(Decimal(11) / 60 * pays, rel=Decimal("0.02"))  # a cloud bills a minute at least


def test_a_refused_probe_does_not_count_against_moves(world):
    run = on_demand_beside_a_flapping_zone(world)
    world.cloud.dry_zones.add("us-central1-a")
    world.settle(seconds=10)
    attempts = list(run.attempts.all())
    assert [each.end_reason for each in attempts] == ["", "refused"]
    assert situation_of(run, attempts, timezone.now()).progress.refused_moves == 0


def test_an_upgrade_turns_on_probes_except_where_an_admin_chose_otherwise(admin_client):
    FallbackPolicy.objects.create(name="own", mode="auto-upgrade", probe=False)
    page = f"/admin/jobs/fallbackpolicy/{FallbackPolicy.objects.get(name='wait-for-spot').pk}/change/"
    assert admin_client.post(page, {"mode": "wait-for-spot", "wait_minutes": 0}).status_code == 302
    FallbackPolicy.objects.update(probe=False)
    import_module("jobs.migrations.0012_probes_by_default").turn_on(apps, None)
    assert set(FallbackPolicy.objects.filter(probe=True).values_list("name", flat=True)) == {
        "auto-upgrade",
        "fail-fast",
    }


def test_an_upgrade_keeps_what_was_learnt_of_a_zone(world):
    offer, now = Offer.objects.get(provider="gcp"), hours(timezone.now())
    recent = {"recent_up": 18, "recent_seen": 30, "recent_drops": 6}
    long = {"long_up": 90, "long_seen": 99, "long_drops": 7, "wave_cos": 0.1, "wave_sin": 0.2}
    Evidence.objects.create(offer=offer, record={"at": now * 6, "up": True, "age": 3, **recent, **long})
    import_module("pricing.migrations.0005_evidence_in_hours").to_hours(apps, None)
    assert evidence.signals_for([offer])[offer.pk].record == pytest.approx((now, True, 0.5, 3, 5, 6))
    assert evidence.reclaims_per_hour(offer) == pytest.approx(1)


def test_a_probe_that_is_under_way_when_its_job_finishes_is_not_called_a_success(world):
    run = on_demand_beside_a_flapping_zone(world)
    Sighting.objects.update(seen_at=timezone.now())
    reconcile(run.pk)
    with locked(run.pk) as run:
        finish(run, State.SUCCEEDED, "The job finished.")
    assert [each.end_reason for each in run.attempts.all()] == ["succeeded", "probed"]


def test_a_replacement_is_not_called_a_success_when_the_job_finishes_on_notice(world):
    run = world.submit()
    world.settle()
    old = run.attempts.get()
    with locked(run.pk) as run:
        relocate(run, old, EndReason.RECLAIMED, "Reclaimed.", 120)
    reconcile(run.pk)
    Execution.objects.filter(node__attempt=old).update(stage=Stage.EXITED, exit_code=0)
    reconcile(run.pk)
    run.refresh_from_db()
    assert (run.state, [each.end_reason for each in run.attempts.all()]) == ("succeeded", ["reclaimed", "cancelled"])
