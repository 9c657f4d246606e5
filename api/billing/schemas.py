"""What the schema says of the replies that come in pages."""

from rest_framework import serializers

from billing.models import Budget


def amount(help_text: str = "", *, null: bool = False) -> serializers.CharField:
    return serializers.CharField(help_text=help_text, allow_null=null)


class BudgetJson(serializers.Serializer):
    id = serializers.IntegerField()
    team = serializers.CharField(allow_null=True)
    experiment = serializers.CharField(allow_null=True)
    monthly = amount(null=True)
    hourly = amount(null=True)
    action = serializers.ChoiceField(Budget.Action.values)
    emails = serializers.ListField(child=serializers.CharField())
    webhook = serializers.BooleanField(help_text="Whether it has one.")
    currency = serializers.CharField()
    simulated = serializers.BooleanField()
    spent = amount("This month: `billed` + `unbilled`.")
    billed = amount()
    allocated = amount("The part of `billed` that was shared out from invoices.")
    unbilled = amount()
    burn = amount("An hour, now.")
    forecast = amount()
    internal = amount("This month, on your own machines. It is not in `spent`, and is not limited.", null=True)
    unconverted = serializers.DictField(help_text="Billed in currencies with no rate. What accrued counts instead.")
    used_up = serializers.BooleanField()
    own_part = serializers.BooleanField(help_text="It spans teams, and the amounts spent are only your teams'.")


class BillJson(serializers.Serializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    provider = serializers.CharField()
    account = serializers.CharField()
    period = serializers.DateField(help_text="Its first day.")
    through = serializers.DateTimeField(help_text="The end of its latest line.")
    state = serializers.CharField()
    final = serializers.BooleanField()
    amortized = serializers.BooleanField()
    allocated = serializers.BooleanField()
    simulated = serializers.BooleanField()
    rows = serializers.IntegerField()
    currency = serializers.CharField()
    total = amount("`runs` + `shared` + `not_ours` + `rounding`.")
    runs = amount()
    shared = amount()
    not_ours = amount()
    rounding = amount()
    leaked = amount("The part of `not_ours` that carries our tag.")
    effective = amount()


class BillLineJson(serializers.Serializer):
    bill = serializers.IntegerField()
    run = serializers.CharField(allow_null=True)
    attempt = serializers.IntegerField(allow_null=True)
    basis = serializers.CharField(help_text="Why it is the run's: id, tag, allocated or spread.")
    resource = serializers.CharField()
    tag = serializers.CharField()
    kind = serializers.CharField()
    service = serializers.CharField()
    item = serializers.CharField()
    first_day = serializers.DateField()
    last_day = serializers.DateField()
    currency = serializers.CharField()
    billed = amount()
    effective = amount()
    credits = amount("What `billed` is already net of.")
    possible_leak = serializers.BooleanField()


class ExportJson(serializers.Serializer):
    account = serializers.CharField()
    location = serializers.CharField()
    fetched_at = serializers.DateTimeField(allow_null=True)
    problem = serializers.CharField()
