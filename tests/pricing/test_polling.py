import dataclasses
import socket
from datetime import timedelta
from decimal import Decimal

import pytest
import time_machine
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from pricing import offers, polling
from pricing.models import PriceChange
from providers.base import Listing, PriceList
from providers.errors import Throttled
from providers.models import CloudAccount
from skyfare.spec import Task
from tests.services import eventually

pytestmark = pytest.mark.django_db


def listing(zone="z1", price="8", count=8, **more):
    return Listing("aws", "r", zone, f"type-{count}", "spot", Decimal(price), "A100", count, **more)


class Cloud:
    def __init__(self):
        self.listings, self.error = [], None

    def catalog(self, *_):
        if self.error:
            raise self.error
        return PriceList(self.listings)

    prices = catalog

    def signals(self, *_):
        return []


@pytest.fixture
def poll(monkeypatch):
    cloud, account = Cloud(), CloudAccount.objects.create(name="aws", cloud="aws")
    monkeypatch.setattr(polling, "provider_for", lambda _: cloud)

    def poll(*listings, error=None, minutes=1):
        clock.shift(timedelta(minutes=minutes))
        cloud.listings, cloud.error = listings, error
        polling.poll(account.pk)
        now = timezone.now()
        return {
            each.zone: (each.price_per_hour, (now - each.seen_at) // timedelta(minutes=1))
            for each in offers.current(False)
        }

    with time_machine.travel(timezone.now(), tick=False) as clock:
        yield poll


def test_history_keeps_changes_only_and_only_they_are_written(poll):
    market = [listing(f"z{n}") for n in range(50)]
    poll(*market)
    market[7] = dataclasses.replace(market[7], price_per_hour=Decimal(9))
    with CaptureQueriesContext(connection) as queries:
        assert poll(*market)["z3"] == (8, 0)
    assert sum(query["sql"].startswith('UPDATE "pricing_offer"') for query in queries) == 1
    assert PriceChange.objects.count() == 51


def test_a_price_that_is_missed_or_absurd_keeps_its_last_value_and_ages_until_it_is_stale(poll):
    poll(listing("a"), listing("b"), listing("c"))
    assert poll(listing("a"), listing("b", "0"), listing("d", "99999")) == {"a": (8, 0), "b": (8, 1), "c": (8, 1)}
    assert poll(listing("c", "7")) == {"a": (8, 1), "b": (8, 2), "c": (7, 0)}
    assert poll(error=Throttled("Slow down.")) == {"a": (8, 2), "b": (8, 3), "c": (7, 1)}
    assert CloudAccount.objects.get().poll_problem == "Slow down."
    assert poll(listing("a"), minutes=180) == {"a": (8, 0)}


def test_a_larger_machine_answers_only_where_the_size_asked_for_is_not_listed(poll):
    poll(listing("a", count=4, available=0), listing("b", count=8), listing("c", count=16))
    for count, zones in ((1, ["a"]), (4, ["a"]), (8, ["b"]), (32, [])):
        task = Task(resources={"accelerators": f"A100:{count}"})
        assert [match.offer.zone for match in offers.matching(task, False)] == zones


def test_a_cloud_that_hangs_delays_no_other(new_server):
    """Lambda's stand-in here is a socket that accepts and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = new_server().start()
        server.python(f"""
            from core.fields import seal
            from pricing.tasks import poll_all
            from providers.models import CloudAccount
            settings = {{"endpoint": "http://127.0.0.1:{silent.getsockname()[1]}"}}
            key = seal({{"api_key": "fake"}})
            CloudAccount.objects.create(name="hangs", cloud="lambda", credentials=key, settings=settings)
            poll_all()""")
        silent.settimeout(60)
        hanging, _ = silent.accept()
        before = server.get("offers/", sandbox=True)["results"][0]["seen_at"]
        server.python("from pricing.tasks import poll_all; poll_all()")
        eventually(lambda: server.get("offers/", sandbox=True)["results"][0]["seen_at"] > before)
        assert server.sql("SELECT polled_at FROM providers_cloudaccount WHERE name = 'hangs'") == [(None,)]
        hanging.close()


def test_a_market_that_is_replaced_as_a_poll_begins_stands(monkeypatch):
    cloud, account = Cloud(), CloudAccount.objects.create(name="aws", cloud="aws")
    cloud.listings = [listing(price="8")]

    def replace():  # after the poll has read the offers, and before it asks the cloud
        polling.replace_offers(account, [listing(price="9")])
        return []

    monkeypatch.setattr(polling, "provider_for", lambda _: cloud)
    monkeypatch.setattr(polling, "wanted_sources", [replace])
    cloud.reservations = lambda _: []
    polling.poll(account.pk)
    account.refresh_from_db()
    assert (account.poll_problem, account.offers.get().price_per_hour) == ("", 9)
