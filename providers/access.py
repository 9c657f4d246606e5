"""Which teams may use which owned machines. A cloud's account is open to every team."""

from django.db.models import QuerySet

from accounts.models import User
from core import sql
from providers.descriptors import owned_providers
from providers.models import CloudAccount


def owned_accounts() -> QuerySet[CloudAccount]:
    return CloudAccount.objects.filter(cloud__in=owned_providers())


def any_owned() -> bool:
    """Every routing asks this, so that an installation with no machines of its own pays for nothing more."""
    names = owned_providers()
    statement = f"SELECT 1 FROM providers_cloudaccount WHERE cloud IN ({', '.join(['%s'] * len(names))}) LIMIT 1"
    return bool(names and sql.execute(statement, *names))


def barred_accounts(team_id: int | None) -> frozenset[int]:
    """The ids of those that the team may not use. A new team has no id."""
    barred = CloudAccount.objects.filter(restricted=True).exclude(teams=team_id or 0)
    return frozenset(barred.values_list("pk", flat=True))


def hidden_from(user: User) -> QuerySet[CloudAccount]:
    """Those that none of a member's teams may use."""
    if user.sees_all_teams:
        return CloudAccount.objects.none()
    return CloudAccount.objects.filter(restricted=True).exclude(teams__members=user)
