from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.access import found, require_admin, signed_in
from api.base import page_of, paged, valid
from jobs.clouds import checks, report, teams
from jobs.models import AccountCheck
from providers.descriptors import read_policy
from providers.models import SANDBOX, CloudAccount
from skyfare.clouds import CLOUDS


class NewAccount(serializers.Serializer):
    cloud = serializers.ChoiceField(list(CLOUDS))
    name = serializers.SlugField(max_length=50, default="", allow_blank=True, help_text="By default, the cloud's.")
    credentials = serializers.DictField(write_only=True, help_text="The fields are in docs/credentials.md.")
    settings = serializers.DictField(default=dict, help_text="Merged into the account's own; null removes one.")
    force = serializers.BooleanField(default=False, help_text="Replace credentials even if machines go out of sight.")


class Credential(serializers.Serializer):
    kind = serializers.CharField()
    expiry = serializers.CharField(help_text="In words, since not every expiry is a known time.")
    expires_at = serializers.DateTimeField(allow_null=True)


class Account(serializers.ModelSerializer):
    credential = Credential(read_only=True)
    teams = serializers.ListField(child=serializers.CharField(), source="team_names", allow_null=True, read_only=True)

    class Meta:
        model = CloudAccount
        fields = ["name", "cloud", "enabled", "settings", "polled_at", "poll_problem", "swept_at", "sweep_problem"]
        fields += ["credential", "teams"]


class NewSettings(serializers.Serializer):
    settings = serializers.DictField(help_text="Merged into the account's own; null removes one.")


class NewTeams(serializers.Serializer):
    teams = serializers.ListField(
        child=serializers.CharField(max_length=64), allow_null=True, help_text="Null is every team, and empty is none."
    )


class AccountTeams(NewTeams):
    account = serializers.CharField()


class NewCheck(serializers.Serializer):
    launch = serializers.BooleanField(
        default=False, help_text="Buy the test machine unseen. To see its price first, use the check's `launch/`."
    )
    gpus = serializers.CharField(
        default="", allow_blank=True, max_length=50, help_text="The test machine's GPUs: `any`, or a name like `L4`."
    )


class FindingJson(serializers.Serializer):
    name = serializers.CharField()
    state = serializers.CharField(help_text="`ok`, `note`, `failed` or `not tried`.")
    ok = serializers.BooleanField(help_text="It was tried, and it worked.")
    detail = serializers.CharField()
    fix = serializers.CharField()
    optional = serializers.BooleanField(help_text="It does not fail the check.")


class Trial(serializers.Serializer):
    provider = serializers.CharField()
    region = serializers.CharField()
    zone = serializers.CharField()
    instance_type = serializers.CharField()
    accelerator = serializers.CharField(allow_null=True)
    count = serializers.IntegerField()
    market = serializers.CharField()
    price_per_hour = serializers.CharField()
    extras_per_hour = serializers.CharField(help_text="For its disk and address.")
    max_minutes = serializers.IntegerField()
    max_cost = serializers.CharField(help_text="What `max_minutes` would cost.")
    seen_at = serializers.DateTimeField()
    simulated = serializers.BooleanField()
    internal = serializers.BooleanField(required=False, help_text="It is your own, and no cloud bills it.")


class CheckReport(serializers.Serializer):
    text = serializers.CharField()


class Check(serializers.Serializer):
    id = serializers.IntegerField()
    account = serializers.CharField()
    cloud = serializers.CharField()
    stored = serializers.BooleanField(help_text="Whether it stored new credentials.")
    done = serializers.BooleanField()
    ok = serializers.BooleanField()
    findings = FindingJson(many=True)
    trial = Trial(allow_null=True, help_text="The test machine that it proposes, or has bought.")
    run = serializers.CharField(allow_null=True)


@paged
@extend_schema(methods=["GET"], responses=Account(many=True))
@extend_schema(methods=["POST"], request=NewAccount, responses={202: Check})
@api_view(["GET", "POST"])
def accounts(request: Request) -> Response:
    """List the connected accounts, or connect one. It is stored once the check finds that its credentials work."""
    require_admin(user := signed_in(request), "manage cloud accounts")
    if request.method == "GET":
        return page_of(request, CloudAccount.objects.exclude(cloud=SANDBOX), Account().to_representation, "name")
    fields = valid(NewAccount, request.data)
    check = checks.connect(user, fields.pop("cloud"), fields.pop("credentials"), **fields)
    return Response(checks.describe(check), 202)


@extend_schema(request=NewCheck, responses={202: Check})
@api_view(["POST"])
def start_check(request: Request, name: str) -> Response:
    """Ask the cloud what the account lacks. Poll the check until it is done."""
    require_admin(user := signed_in(request), "check a cloud")
    asked = valid(NewCheck, request.data)
    return Response(checks.describe(checks.check(user, _account(name), **asked)), 202)


@extend_schema(request=NewSettings, responses={202: Check})
@api_view(["POST"])
def change_settings(request: Request, name: str) -> Response:
    """Change an account's settings. They are stored once the check has reached the cloud with them."""
    require_admin(user := signed_in(request), "change a cloud's settings")
    changes = valid(NewSettings, request.data)["settings"]
    return Response(checks.describe(checks.configure(user, _account(name), changes)), 202)


@extend_schema(methods=["GET"], responses=AccountTeams)
@extend_schema(methods=["POST"], request=NewTeams, responses=AccountTeams)
@api_view(["GET", "POST"])
def account_teams(request: Request, name: str) -> Response:
    """The teams that may use an account of your own machines. Runs of a team that loses it save and leave."""
    require_admin(user := signed_in(request), "choose who may use an account")
    account = _account(name)
    if request.method == "POST":
        teams.allow(user, account, valid(NewTeams, request.data)["teams"])
    return Response(teams.describe(account))


def _account(name: str) -> CloudAccount:
    missing = f"No account is named {name}. `skyfare clouds list` shows those that are connected."
    return found(CloudAccount.objects.exclude(cloud=SANDBOX).filter(name=name), missing)


@extend_schema(responses=Check)
@api_view(["GET"])
def read_check(request: Request, pk: int) -> Response:
    require_admin(signed_in(request), "check a cloud")
    return Response(checks.describe(found(AccountCheck.objects.filter(pk=pk), checks.GONE)))


@extend_schema(request=None, responses={202: Check})
@api_view(["POST"])
def launch_check(request: Request, pk: int) -> Response:
    """Buy the machine in the check's `trial`, at no more than that price. Poll the check until it is done again."""
    return Response(checks.describe(checks.launch(signed_in(request), pk)), 202)


@extend_schema(responses=CheckReport)
@api_view(["GET"])
def check_report(request: Request, pk: int) -> Response:
    """The check as text for a bug report, with no secrets."""
    require_admin(signed_in(request), "check a cloud")
    return Response({"text": report.text(found(AccountCheck.objects.filter(pk=pk), checks.GONE))})


@extend_schema(responses=dict)
@api_view(["GET"])
def policy(request: Request, cloud: str) -> Response:
    """The least that Skyfare needs to be allowed, in the form that the cloud's own CLI takes."""
    return Response(read_policy(cloud))
