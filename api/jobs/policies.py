from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from api.base import page_of, paged
from jobs.models import FallbackPolicy


class PolicyJson(serializers.ModelSerializer):
    name = serializers.CharField()
    clouds = serializers.ListField(child=serializers.CharField(), help_text="Empty allows all.")
    regions = serializers.ListField(child=serializers.CharField(), source="region_names", help_text="Empty allows all.")

    class Meta:
        model = FallbackPolicy
        fields = [
            "name", "mode", "wait_minutes", "max_reclaims", "max_premium", "upgrade_for_deadline", "clouds", "regions",
            "return_to_spot", "move_to_save", "probe", "owned_wait_minutes", "come_home",
        ]  # fmt: skip


@paged
@extend_schema(responses=PolicyJson(many=True))
@api_view(["GET"])
def policies(request: Request) -> Response:
    """The policies that a task may name under `fallback`. They are edited in /admin/."""
    return page_of(request, FallbackPolicy.objects.all(), PolicyJson().to_representation, "name")
