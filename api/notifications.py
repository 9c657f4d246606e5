from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from api.base import Collection, valid
from notifications import outbox, subscriptions
from notifications.models import Delivery, Subscription, Topic


class NotificationJson(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    email = serializers.EmailField(max_length=254, default="", allow_blank=True)
    url = serializers.CharField(
        max_length=2000, required=False, write_only=True, help_text="A webhook, in place of `email`."
    )
    host = serializers.CharField(read_only=True)
    team = serializers.CharField(default=None, allow_null=True, help_text="Default: your own runs.")
    events = serializers.ListField(
        child=serializers.ChoiceField(Topic.choices),
        allow_empty=False,
        default=[Topic.ENDED.value, Topic.EXPERIMENT.value, Topic.WAITING.value],
    )
    wait_minutes = serializers.IntegerField(min_value=1, max_value=10**4, default=30)


class MadeNotification(NotificationJson):
    secret = serializers.CharField(allow_null=True, help_text="Signs the webhook's messages. It is shown only now.")


class DeliveryJson(serializers.ModelSerializer):
    class Meta:
        model = Delivery
        fields = ["message_id", "body", "created_at", "tries", "due_at", "delivered_at", "problem"]


class Notifications(Collection):
    """Your email addresses and webhooks for run events."""

    queryset = Subscription.objects.none()
    serializer_class = NotificationJson

    def get_queryset(self) -> QuerySet[Subscription]:
        return subscriptions.own(self.user)

    @extend_schema(responses={201: MadeNotification})
    def create(self, request: Request) -> Response:
        """Have an email address or a webhook told of run events."""
        asked = valid(NotificationJson, request.data)
        asked["team"] = self.team_named(asked["team"]) if asked["team"] else None
        made, secret = subscriptions.subscribe(self.user, **asked)
        return Response({**NotificationJson(made).data, "secret": secret}, 201)

    def destroy(self, request: Request, pk: str) -> Response:
        """Stop it."""
        subscriptions.remove(self.user, int(pk))
        return Response(status=204)

    @extend_schema(request=None, responses={202: DeliveryJson})
    @action(["POST"], detail=True)
    def test(self, request: Request, pk: str) -> Response:
        """Send it a test message."""
        return Response(DeliveryJson(outbox.queue_test(self.get_object())).data, 202)

    @extend_schema(responses=DeliveryJson(many=True))
    @action(["GET"], detail=True)
    def deliveries(self, request: Request, pk: str) -> Response:
        """Its messages of the last two weeks, and what became of them."""
        page = self.paginate_queryset(self.get_object().deliveries.all())
        return self.get_paginated_response(DeliveryJson(page, many=True).data)
