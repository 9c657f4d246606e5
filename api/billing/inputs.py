"""What the API and the pages accept."""

from decimal import Decimal
from typing import Any

from rest_framework import serializers

from accounts.models import User
from billing.days import month_days
from billing.models import USD, Budget
from billing.reports.query import Scope
from skyfare.dimensions import DIMENSIONS, GROUPINGS, LABELS, OWNED_GROUPINGS

CURRENCY: dict[str, Any] = {
    "regex": r"^[A-Za-z]{3}\Z",
    "error_messages": {"invalid": "Use a currency code such as USD."},
}
NO_CHANGE: dict[str, Any] = {"required": False, "allow_blank": True}


def amount(**more: Any) -> serializers.DecimalField:
    return serializers.DecimalField(max_digits=17, decimal_places=6, min_value=Decimal(0), **more)


class SpendQuery(serializers.Serializer):
    month = serializers.CharField(required=False, help_text="Like 2026-05, in place of `since` and `until`.")
    since = serializers.DateField(required=False)
    until = serializers.DateField(required=False, help_text="The last day counted, by UTC.")
    simulated = serializers.BooleanField(required=False, allow_null=True)

    def get_fields(self) -> dict[str, Any]:
        return super().get_fields() | {each.key: serializers.CharField(required=False) for each in DIMENSIONS.values()}

    def validate_by(self, by: str) -> str:
        return by.replace("_", "-").replace(" ", "").lower()

    def validate(self, asked: dict[str, Any]) -> dict[str, Any]:
        if "month" in asked:
            if "since" in asked or "until" in asked:
                raise serializers.ValidationError({"month": "Give a month, or `since` and `until`, but not both."})
            asked["since"], asked["until"] = month_days(asked["month"])
        if "since" in asked and asked["since"] > asked.get("until", asked["since"]):
            raise serializers.ValidationError({"until": "It is before `since`."})
        return asked


class CostQuery(SpendQuery):
    by = serializers.CharField(default="run", help_text=f"One or more, with commas: {', '.join(GROUPINGS)}.")
    convert = serializers.BooleanField(default=False, help_text="Turn currencies into USD at the admin's rates.")
    export = serializers.ChoiceField(["csv", "focus"], required=False)


class SavingsQuery(SpendQuery):
    by = serializers.CharField(default="team", help_text=f"One of: {', '.join(DIMENSIONS)}.")
    export = serializers.ChoiceField(["csv"], required=False)


class OwnedQuery(SpendQuery):
    by = serializers.CharField(default="team", help_text=f"One of: {', '.join(OWNED_GROUPINGS)}.")
    export = serializers.ChoiceField(["csv"], required=False)

    def get_fields(self) -> dict[str, Any]:
        others = [each.key for name, each in DIMENSIONS.items() if name not in OWNED_GROUPINGS]
        return {name: field for name, field in super().get_fields().items() if name not in others}

    def validate_by(self, by: str) -> str:
        if (by := super().validate_by(by)) not in OWNED_GROUPINGS:
            raise serializers.ValidationError(f"Use one of: {', '.join(OWNED_GROUPINGS)}.")
        return by


def scope_of(viewer: User, asked: dict[str, Any]) -> Scope:
    labels = {name: asked[each.key] for name, each in DIMENSIONS.items() if each.key in asked}
    return Scope(viewer, asked.get("since"), asked.get("until"), labels, asked.get("simulated"))


class Labels(serializers.Serializer):
    team = serializers.CharField(max_length=64, required=False)

    def get_fields(self) -> dict[str, Any]:
        return {each.key: serializers.CharField(max_length=200, **NO_CHANGE) for each in LABELS} | super().get_fields()


class Upload(serializers.Serializer):
    files = serializers.ListField(child=serializers.FileField(allow_empty_file=True), allow_empty=False)
    paths = serializers.ListField(
        child=serializers.CharField(max_length=1024), default=list, help_text="The files' names with their folders."
    )
    currency = serializers.RegexField(**CURRENCY, **NO_CHANGE, help_text="For a file that names none.")
    amortized = serializers.BooleanField(default=False, help_text="It is an amortized cost export.")
    final = serializers.BooleanField(default=False, help_text="The period is closed.")
    decimal = serializers.ChoiceField(["point", "comma"], **NO_CHANGE)
    dates = serializers.ChoiceField(["month-first", "day-first"], **NO_CHANGE)
    source = serializers.CharField(max_length=100, **NO_CHANGE)  # type: ignore[assignment]
    replace = serializers.BooleanField(default=False, help_text="It takes the place of the months that are stored.")
    add = serializers.BooleanField(default=False, help_text="Its new lines come on top of those that are stored.")

    def validate(self, asked: dict[str, Any]) -> dict[str, Any]:
        if asked["replace"] and asked["add"]:
            raise serializers.ValidationError({"add": "Choose either `replace` or `add`."})
        return asked

    def validate_currency(self, currency: str) -> str:
        return currency.upper()


class NewInvoice(serializers.Serializer):
    number = serializers.CharField(max_length=100)
    start = serializers.DateField()
    end = serializers.DateField(help_text="Its last day.")
    total = amount(help_text="With tax, after credits.")
    tax = amount(default=Decimal(0))
    credits = amount(default=Decimal(0))
    other = amount(default=Decimal(0), help_text="For what Skyfare did not launch, such as filesystems.")
    currency = serializers.RegexField(**CURRENCY, default=USD)
    account = serializers.CharField(default="", allow_blank=True)
    replace = serializers.BooleanField(default=False, help_text="It takes the place of one with its number or days.")

    def validate_currency(self, currency: str) -> str:
        return currency.upper()

    def validate_start(self, start: Any) -> Any:
        if not 2000 <= start.year < 2200:
            raise serializers.ValidationError("Check the year.")
        return start


class NewExport(serializers.Serializer):
    account = serializers.CharField()
    location = serializers.CharField(max_length=1000)
    source = serializers.CharField(max_length=100, default="", allow_blank=True)  # type: ignore[assignment]


class BudgetScope(serializers.Serializer):
    team = serializers.CharField(max_length=64, default="", allow_blank=True)
    experiment = serializers.CharField(max_length=200, default="", allow_blank=True)


class BudgetChanges(BudgetScope):
    monthly = amount(required=False, allow_null=True)
    hourly = amount(required=False, allow_null=True)
    action = serializers.ChoiceField(Budget.Action.values, required=False)
    emails = serializers.CharField(max_length=1000, **NO_CHANGE, help_text="Separated by commas.")
    webhook = serializers.CharField(max_length=1000, **NO_CHANGE, help_text="Slack's, or one that takes its JSON.")
