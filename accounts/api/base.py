"""What the API's collections share."""

from typing import Any

from rest_framework import mixins, viewsets
from rest_framework.pagination import CursorPagination

from accounts.access import found, signed_in, visible_teams
from accounts.models import Team, User


class NewestFirst(CursorPagination):
    ordering = "-id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 500


def valid(shape: Any, data: Any) -> dict[str, Any]:
    asked = shape(data=data)
    asked.is_valid(raise_exception=True)
    return dict(asked.validated_data)


class Collection(mixins.ListModelMixin, viewsets.GenericViewSet):
    pagination_class = NewestFirst
    lookup_value_regex = r"\d{1,18}"

    @property
    def user(self) -> User:
        return signed_in(self.request)

    def team_named(self, name: str) -> Team:
        return found(visible_teams(self.user).filter(name=name), "team")
