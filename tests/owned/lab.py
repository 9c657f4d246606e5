"""Owned machines in memory, for the routing tests: one host, whose GPUs are asked for in ones, twos or fours."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from jobs.models import Phase, State
from pricing import polling
from pricing.models import Sighting
from providers.base import Capacity, Listing, PriceList
from providers.errors import NoCapacity
from providers.models import CloudAccount

OWNED = "ssh"
CLOUD = (
    "aws,us-east-1a,g-one,A100,1,on-demand,4.00,50",
    "aws,us-east-1a,g-one,A100,1,spot,1.50,50",
    "aws,us-east-1a,g-four,A100,4,on-demand,12.00,50",
)
PINNED = {"cloud": OWNED}


class Lab:
    def __init__(self, world):
        self.world, self.gpus, self.rate, self.outsiders = world, 4, Decimal(5), 0  # a GPU's rate is over the cloud's
        self.cloud = world.connect("aws", *CLOUD)
        self.account = CloudAccount.objects.create(name="lab", cloud=OWNED)
        self._launch, world.cloud.launch = world.cloud.launch, self.launch

    def free(self):
        held = [each for each in self.world.cloud.groups.values() if each.listing.provider == OWNED]
        return self.gpus - self.outsiders - sum(each.listing.count * each.group.size for each in held)

    def launch(self, launch):
        if launch.listing.provider == OWNED and launch.listing.count * launch.group.size > self.free():
            raise NoCapacity("Every GPU is in use.")
        return self._launch(launch)

    def catalog(self):
        def shape(n):
            place = OWNED, "lab", "lab", f"A100:{n}", "on-demand"
            return Listing(*place, self.rate * n, "A100", n, available=self.free() // n)

        return PriceList([shape(n) for n in (1, 2, 4)], capacity=[Capacity("A100", self.gpus)])

    def prices(self, known, wanted):
        return self.catalog()

    def signals(self, known, wanted):
        return []

    def reservations(self, in_use):
        return []

    def poll(self):
        self.world.clock.shift(0.01)
        polling.poll(self.account.pk)
        self.world.clock.shift(0.01)

    def settle(self, *, polled=True, **passed):
        """The world's own `settle` makes every price look fresh, which would hide what was launched since the poll."""
        if passed:
            self.world.clock.shift(timedelta(**passed))
            Sighting.objects.filter(account=self.cloud).update(seen_at=timezone.now())
            if polled:
                self.poll()
        self.world.step()

    def task(self, gpus=1, resources=None, **task):
        return {"resources": {"accelerators": f"A100:{gpus}", **(resources or {})}, "fallback": None, **task}

    def quote(self, *args, **task):
        return self.world.quote(**self.task(*args, **task))

    def submit(self, *args, **task):
        return self.world.submit(**self.task(*args, **task))

    def start(self, *args, **task):
        run = self.submit(*args, **task)
        self.settle()
        return run

    def finish(self, run):
        self.world.clock.shift(0.01)
        self.world.exit(run)
        self.settle()

    def where(self, run):
        """The provider that it runs on, or else its state."""
        run.refresh_from_db()
        return run.attempts.get(phase=Phase.LIVE).offer.provider if run.state == State.RUNNING else run.state


@pytest.fixture
def lab(world, monkeypatch):
    lab = Lab(world)
    monkeypatch.setattr(polling, "provider_for", lambda account: lab)
    lab.poll()
    return lab
