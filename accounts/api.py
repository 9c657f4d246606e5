from datetime import timedelta

from django.utils import timezone
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts import tokens
from accounts.access import signed_in


class NewToken(serializers.Serializer):
    name = serializers.CharField(max_length=100)
    days = serializers.IntegerField(min_value=1, max_value=3650, default=365, help_text="Until it expires.")


@extend_schema(request=NewToken, responses={201: inline_serializer("Token", {"token": serializers.CharField()})})
@api_view(["POST"])
def create_token(request: Request) -> Response:
    """Make an API token for yourself. It is shown only now."""
    asked = NewToken(data=request.data)
    asked.is_valid(raise_exception=True)
    expires_at = timezone.now() + timedelta(days=asked.validated_data["days"])
    return Response({"token": tokens.create_token(signed_in(request), asked.validated_data["name"], expires_at)}, 201)


@extend_schema(request=None, responses={201: inline_serializer("SignInLink", {"url": serializers.URLField()})})
@api_view(["POST"])
def create_sign_in_link(request: Request) -> Response:
    """Make a link that signs a browser in as you, once."""
    return Response({"url": request.build_absolute_uri(tokens.create_sign_in_path(signed_in(request)))}, 201)
