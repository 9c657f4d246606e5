"""One user of each standing, with a signed-in client, for tests that run in pytest's process."""

from types import SimpleNamespace

import pytest
from django.test import Client

from accounts.models import Role, Team, User
from pricing import polling
from providers.registry import provider_for, sandbox_account
from tests.servers import HEADER, THREE_CLOUDS


def signed_in(user):
    client = Client()
    client.force_login(user)
    client.user = user
    return client


@pytest.fixture
def cast(db):
    """`member` is in the team vision, `outsider` is in speech, and the manager and the admin are in none."""
    vision, speech = Team.objects.create(name="vision"), Team.objects.create(name="speech")
    roles = {"member": Role.MEMBER, "outsider": Role.MEMBER, "manager": Role.MANAGER, "admin": Role.ADMIN}
    clients = {name: signed_in(User.objects.create_user(name, role=role)) for name, role in roles.items()}
    vision.members.add(clients["member"].user)
    speech.members.add(clients["outsider"].user)
    return SimpleNamespace(stranger=Client(), vision=vision, speech=speech, **clients)


@pytest.fixture
def market(db, settings, tmp_path):
    """The sandbox's prices for three clouds. No worker runs, so a submitted run gets no machine."""
    settings.HOME = tmp_path
    sandbox = provider_for(sandbox_account())
    sandbox.fix_market("\n".join([HEADER, *THREE_CLOUDS]))
    polling.replace_offers(sandbox_account(), sandbox.catalog().listings)


def post(client, path, body=None, **headers):
    return client.post(f"/api/v1/{path}", body or {}, content_type="application/json", headers=headers)
