"""What a node needs to start the task's container."""

from typing import Any

from django.http import HttpRequest

from jobs.models import Attempt
from jobs.nodes.agent.endpoints import endpoint
from jobs.reconciler.machines.boot import container_of


@endpoint("GET")
def container(request: HttpRequest, attempt: Attempt) -> dict[str, Any]:
    image, login = container_of(attempt)
    return {
        "image": image,
        "gpus": attempt.offer.count,
        "login": login,
        "identity": attempt.run.team.identities.filter(account=attempt.offer.account_id).exists(),
    }
