from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import require_admin, signed_in
from api.base import valid
from api.clouds import Check
from jobs.clouds import checks, hosts


class HostGpu(serializers.Serializer):
    index = serializers.IntegerField()
    name = serializers.CharField()
    use = serializers.CharField(help_text="`free`, `job`, `other` for someone else's process, or `unknown`.")
    run = serializers.CharField(allow_null=True)


class Host(serializers.Serializer):
    account = serializers.CharField()
    name = serializers.CharField()
    address = serializers.CharField()
    jump = serializers.CharField(allow_null=True)
    state = serializers.CharField(help_text="`ready`, `unusable`, `draining`, `drained` or `removed`.")
    drained = serializers.BooleanField()
    problem = serializers.CharField(allow_null=True, help_text="Why it is unusable, with the fix.")
    notes = serializers.ListField(child=serializers.CharField())
    host_key = serializers.CharField(allow_null=True, help_text="The pinned key's fingerprint.")
    new_host_key = serializers.CharField(allow_null=True, help_text="That of a key which is offered in its place.")
    gpus = HostGpu(many=True)
    cpus = serializers.IntegerField(allow_null=True)
    memory_gb = serializers.FloatField(allow_null=True)
    disk_free_gb = serializers.IntegerField(allow_null=True)
    engines = serializers.ListField(child=serializers.CharField())
    runs = serializers.ListField(child=serializers.CharField())


class Hosts(serializers.Serializer):
    hosts = Host(many=True)


class NewHosts(serializers.Serializer):
    account = serializers.SlugField()
    hosts = serializers.ListField(child=serializers.CharField(), min_length=1, help_text="`[NAME=]USER@HOST[:PORT]`.")
    jump = serializers.CharField(default=None, allow_null=True, help_text="By default the account's. Or `none`.")


class WhichHost(serializers.Serializer):
    host = serializers.CharField(max_length=300, help_text="Its name or its address.")
    account = serializers.SlugField(default="", allow_blank=True, help_text="If several have a host of that name.")


@extend_schema(methods=["GET"], responses=Hosts)
@extend_schema(methods=["POST"], request=NewHosts, responses={202: Check})
@api_view(["GET", "POST"])
def list_or_add(request: Request) -> Response:
    """List your own machines as they were last seen, or add some to an account. Poll the check until it is done."""
    require_admin(user := signed_in(request), "manage hosts")
    if request.method == "GET":
        return Response({"hosts": hosts.listed(user)})
    return Response(checks.describe(hosts.add(user, **valid(NewHosts, request.data))), 202)


def _action(name: str, about: str) -> Callable[..., Any]:
    def view(request: Request) -> Response:
        require_admin(user := signed_in(request), "manage hosts")
        asked = valid(WhichHost, request.data)
        return Response(hosts.ACTIONS[name](user, asked["host"], asked["account"]))

    view.__name__, view.__doc__ = name, about
    return extend_schema(request=WhichHost, responses=Host)(api_view(["POST"])(view))


drain = _action("drain", "Give a host no more jobs. Those on it save and move.")
undrain = _action("undrain", "Give a drained host jobs again.")
trust = _action("trust", "Pin the host's `new_host_key`.")
remove = _action("remove", "Take a host out of its account. Its jobs run on to their end.")
