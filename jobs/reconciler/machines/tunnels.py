"""Which nodes need a tunnel, and what they are told about it."""

import zlib
from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.utils.crypto import salted_hmac

from jobs.models import Attempt, Phase, Power, Tunnel
from providers.base import Machine


def needed(attempt: Attempt) -> bool:
    return not settings.PUBLIC_URL and not attempt.offer.account.simulated


def lacks_an_address(attempt: Attempt) -> bool:
    return needed(attempt) and attempt.tunnels.count() < attempt.num_nodes


def node_port(attempt: Attempt) -> int:
    """Above the ports that jobs favour and below those that the kernel hands out."""
    return 30100 + zlib.crc32(attempt.key.encode()) % 2600


def record(attempt: Attempt, machines: Sequence[Machine]) -> None:
    if needed(attempt):
        account = attempt.offer.account
        private = account.settings.get("private") or account.descriptor.tunnel
        for machine in machines:
            # A machine that is to have a public address may get its private one first.
            if address := machine.public_address or (private and machine.private_address):
                reach = {"address": address} | ({"user": machine.ssh_user} if machine.ssh_user else {})
                Tunnel.objects.update_or_create(attempt=attempt, machine=machine.id, defaults=reach)


def wanted() -> QuerySet[Tunnel]:
    """A released attempt needs no tunnel, and a stopped machine's address may be given to another customer."""
    return Tunnel.objects.filter(attempt__ended_at=None, attempt__power=Power.ON).exclude(attempt__phase=Phase.RELEASED)


def public_key() -> str:
    from cryptography.hazmat.primitives import serialization

    key = _key(settings.SECRET_KEY).public_key()
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def private_keys() -> list[bytes]:
    """Machines that were launched before the secret key was rotated know only an earlier one."""
    from cryptography.hazmat.primitives import serialization

    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    return [_key(secret).private_bytes(*form) for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)]


def _key(secret: str) -> Any:
    """Derived, so that there is no second secret to store or back up."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(salted_hmac("skyfare.ssh", "", secret, algorithm="sha256").digest())
