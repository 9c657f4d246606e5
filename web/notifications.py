from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from accounts.access import signed_in, visible_teams
from accounts.models import Team, User
from notifications import outbox, subscriptions
from notifications.models import Delivery, Topic
from web.accounts.shown_once import redirect_showing, to_show
from web.forms import errors_beside_fields


class SubscriptionForm(forms.Form):
    email = forms.EmailField(label="Email address", max_length=254, required=False)
    url = forms.CharField(
        label="Or a webhook's URL", max_length=2000, required=False, help_text="A Slack webhook works."
    )
    team = forms.ModelChoiceField(Team.objects.none(), label="About", empty_label="My own runs", required=False)
    events = forms.MultipleChoiceField(
        label="When",
        choices=Topic.choices,
        initial=[Topic.ENDED, Topic.EXPERIMENT, Topic.WAITING, Topic.ATTENTION],
        widget=forms.CheckboxSelectMultiple,
    )
    wait_minutes = forms.IntegerField(label="A long wait, in minutes", min_value=1, max_value=10**4, initial=30)

    def __init__(self, user: User, data: QueryDict | None = None) -> None:
        super().__init__(data)
        self.fields["team"].queryset = visible_teams(user)  # type: ignore[attr-defined]


@never_cache
def notifications(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    form = SubscriptionForm(user, request.POST or None)
    if form.is_valid():
        with errors_beside_fields(form):
            _, secret = subscriptions.subscribe(user, **form.cleaned_data)
            return redirect_showing(request, secret)
    deliveries = Delivery.objects.filter(subscription__user=user).select_related("subscription").order_by("-pk")
    context = {"form": form, "subscriptions": subscriptions.own(user), "deliveries": deliveries[:20]}
    return render(request, "web/notifications.html", {**context, "secret": to_show(request)})


@require_POST
def send_test(request: HttpRequest, pk: int) -> HttpResponse:
    outbox.queue_test(subscriptions.find(signed_in(request), pk))
    messages.success(request, "A test message is on its way.")
    return redirect("notifications")


@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    subscriptions.remove(signed_in(request), pk)
    return redirect("notifications")
