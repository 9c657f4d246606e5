"""What the reconciler may assume of every provider."""

from dataclasses import replace

import pytest

from providers.descriptors import clouds
from providers.errors import BadCredentials, BadRequest, NoCapacity, NoQuota, OutcomeUnknown, ProviderError, Throttled
from providers.registry import why_unstoppable
from skyfare.gpus import GPUS
from tests.providers.accounts import catalog, connect, launch_of, offers
from tests.services import eventually
from tests.standins import STAND_INS
from tests.standins.sandbox import Sandbox

real_clouds = pytest.mark.parametrize("cloud", STAND_INS, indirect=True)
spot_clouds = pytest.mark.parametrize(
    "cloud", [name for name, each in clouds().items() if each.notice_seconds is not None], indirect=True
)
every_provider = pytest.mark.parametrize("cloud", [*STAND_INS, "sandbox"], indirect=True)


@pytest.fixture
def cloud(request, tmp_path):
    with Sandbox(tmp_path) if request.param == "sandbox" else STAND_INS[request.param]() as cloud:
        yield cloud


@pytest.fixture
def provider(cloud):
    return connect(cloud.connection())


@pytest.fixture
def listing(cloud):
    """The cheapest GPU, on spot where there is such a thing."""
    cloud.limit(100)  # the sandbox's own market runs out by chance
    gpus = [each for each in listings_of(cloud) if each.accelerator]
    return min(gpus, key=lambda each: (each.market != "spot", each.price_per_hour))


def listings_of(cloud):
    return catalog(cloud.name) if cloud.name in STAND_INS else connect(cloud.connection()).catalog().listings


def live(provider, group):
    return [each for each in provider.machines(group) if each.state != "gone"]


def test_every_cloud_has_a_stand_in():
    assert {*STAND_INS, "ssh"} == clouds().keys()  # tests/machines/ssh/ runs this suite on machines that boot


@every_provider
def test_offers_are_distinct_priced_and_in_our_names(cloud, provider):
    listings = provider.catalog().listings
    keys = {(each.provider, each.zone, each.instance_type, each.market) for each in listings}
    assert len(keys) == len(listings) > 10
    for each in listings:
        assert each.price_per_hour > 0 and each.cpus > 0 and each.memory_gb > 0
        assert (each.accelerator in GPUS and each.count >= 1) or (each.accelerator, each.count) == ("", 0)
    fresh = provider.prices(listings, listings[:3])
    assert not fresh.problems
    assert {(each.provider, each.zone, each.instance_type, each.market) for each in fresh.listings} <= keys
    assert {each.region for each in provider.signals(listings, listings[:3])} <= {each.region for each in listings}


@every_provider
@pytest.mark.parametrize("size", [1, 3])
def test_a_group_is_launched_once_found_by_its_key_and_removed_whole(cloud, provider, listing, size):
    launch, bystander = launch_of(listing, size, labels={"Cost/Centre": "R&D 7"}), launch_of(listing)
    assert provider.machines(launch.group) == []
    ids = {each.id for each in provider.launch(launch)}
    assert {each.id for each in provider.launch(launch)} == ids and len(ids) == size
    provider.launch(bystander)

    found = connect(cloud.connection()).machines(launch.group)
    assert {each.id for each in found} == ids
    assert all(
        each.state in ("queued", "pending", "running") and each.resources and not each.reclaimed for each in found
    )

    eventually(lambda: provider.terminate(launch.group))
    assert not live(provider, launch.group) and len(live(provider, bystander.group)) == 1
    assert not any(each.reclaimed for each in provider.machines(launch.group))
    eventually(lambda: provider.terminate(bystander.group))
    assert provider.terminate(launch.group) and not cloud.leftovers()


@every_provider
def test_a_group_that_does_not_fit_leaves_nothing(cloud, provider, listing):
    cloud.limit(2)
    launch = launch_of(listing, 3)
    with pytest.raises(NoCapacity):
        provider.launch(launch)
    eventually(lambda: not live(provider, launch.group))
    eventually(lambda: provider.terminate(launch.group))
    assert not cloud.leftovers()


@every_provider
def test_a_lost_reply_is_an_unknown_outcome_that_the_key_settles(cloud, provider, listing):
    cloud.fail("lost-reply", 1)
    launch = launch_of(listing)
    with pytest.raises(OutcomeUnknown):
        provider.launch(launch)
    assert len(live(provider, launch.group)) == len(cloud.alive()) == 1


@every_provider
def test_removal_is_never_confirmed_while_the_cloud_refuses_it(cloud, provider, listing):
    provider.launch(launch := launch_of(listing))
    cloud.fail("terminate", 100)
    with pytest.raises(ProviderError):
        provider.terminate(launch.group)
    assert live(provider, launch.group)
    cloud.fail("terminate", 0)
    eventually(lambda: provider.terminate(launch.group))
    assert not cloud.leftovers()


@every_provider
def test_the_inventory_is_enough_to_remove_ours_and_names_anothers(cloud, provider, listing):
    other = connect(replace(cloud.connection(), installation="other"))
    provider.launch(ours := launch_of(listing, 2))
    other.launch(theirs := launch_of(listing))
    groups = {each.installation: each.group for each in provider.inventory()}
    assert {name: group.key for name, group in groups.items()} == {
        cloud.installation: ours.group.key,
        "other": theirs.group.key,
    }
    eventually(lambda: provider.terminate(groups[cloud.installation]))
    assert {each.installation for each in provider.inventory()} == {"other"}
    assert len(cloud.alive()) == 1


@every_provider
def test_a_stopped_machine_starts_again_or_the_cloud_says_that_it_cannot_stop(cloud, provider):
    cloud.limit(100)
    launch = launch_of(offers(listings_of(cloud), market="on-demand")[0], stoppable=True)
    [machine] = provider.launch(launch)
    if why_unstoppable(cloud.name, "on-demand"):
        with pytest.raises(BadRequest, match="cannot stop"):
            provider.stop(launch.group)
        return
    for switch, state in ((provider.stop, "stopped"), (provider.start, "running")):
        switch(launch.group)
        eventually(lambda: [(each.id, each.state) for each in provider.machines(launch.group)] == [(machine.id, state)])  # noqa: B023


@every_provider
def test_a_sound_account_passes_its_check(provider):
    findings = provider.check()
    assert findings and all(each.ok or each.optional for each in findings)


@real_clouds
@pytest.mark.parametrize(("fault", "kind"), [("stock-out", NoCapacity), ("quota", NoQuota), ("throttle", Throttled)])
def test_a_refusal_has_its_kind_and_leaves_no_machine(cloud, provider, listing, fault, kind):
    cloud.faults[fault] = 1
    with pytest.raises(kind):
        provider.launch(launch_of(listing))
    assert not cloud.alive()


@real_clouds
def test_an_unknown_image_is_a_bad_request(provider, listing):
    with pytest.raises(BadRequest):
        provider.launch(launch := launch_of(listing, image="no-such-image"))
        raise eventually(lambda: provider.machines(launch.group)[0].refusal)  # where it was queued


@pytest.mark.parametrize("cloud", [name for name, each in clouds().items() if not each.owned], indirect=True)
def test_machines_that_show_late_are_found_and_not_doubled(cloud, provider, listing):
    cloud.late_by, cloud.faults["lost-reply"] = 3600, 1
    with pytest.raises(OutcomeUnknown):
        provider.launch(launch := launch_of(listing))
    assert provider.machines(launch.group) == []
    [vm] = cloud.alive()
    vm.visible_at = 0
    assert len(live(provider, launch.group)) == 1


@real_clouds
def test_bad_credentials_give_the_reason_and_the_fix_and_no_secret(cloud, listing):
    provider = connect(cloud.connection(cloud.wrong_credentials))
    [finding] = provider.check()
    assert not finding.ok and f"skyfare clouds connect {cloud.name}" in finding.detail
    assert cloud.refuses_with in finding.detail
    for call in (provider.catalog, lambda: provider.launch(launch_of(listing))):
        with pytest.raises(BadCredentials) as refusal:
            call()
        assert not any(secret in f"{refusal.value} {finding}" for secret in ("revoked", "expired~", "PRIVATE KEY"))


@real_clouds
def test_an_unreachable_cloud_is_a_problem_to_show_and_never_an_empty_account(cloud, listing):
    with STAND_INS["lambda"]() as closed:
        provider = connect(cloud.connection_to(closed.url, listing.region))
    prices = provider.catalog()
    assert prices.problems and not prices.listings
    with pytest.raises(OutcomeUnknown):
        provider.terminate(launch_of(listing).group)
    with pytest.raises(OutcomeUnknown):
        provider.inventory()


@pytest.mark.parametrize("cloud", ["aws", "gcp", "azure"], indirect=True)
def test_a_broken_walk_gives_no_shorter_list(cloud):
    cloud.faults["broken-page"] = 1
    prices = connect(cloud.connection(regions=cloud.regions[:1] if cloud.name == "aws" else cloud.regions)).catalog()
    assert prices.problems and not prices.listings


@pytest.mark.parametrize("cloud", ["aws", "gcp", "azure"], indirect=True)
def test_every_signal_is_optional(cloud, provider, listing):
    cloud.faults["signals"] = 1000
    assert provider.signals(catalog(cloud.name), [listing]) == []


@spot_clouds
def test_the_cloud_confirms_a_reclaim(cloud, provider, listing):
    cloud.activity_log_lags = False
    provider.launch(launch := launch_of(listing, 2))
    cloud.reclaim(cloud.alive()[0])
    seen = {(each.state, each.reclaimed) for each in provider.machines(launch.group)}
    assert seen == {("gone", True), ("running", False)}
    eventually(lambda: provider.terminate(launch.group))
    assert not cloud.leftovers()


@pytest.mark.parametrize("cloud", ["gcp", "azure"], indirect=True)
def test_parts_that_outlive_their_machine_are_removed(cloud, provider, listing):
    provider.launch(launch := launch_of(listing))
    cloud.faults.update({"left-disk": 1, "nic-reserved": 2})
    assert not provider.terminate(launch.group) and cloud.leftovers() and not cloud.alive()
    eventually(lambda: provider.terminate(launch.group))
    assert not cloud.leftovers()
