"""The form of a new run, and the submission that it stands for."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from typing import Any
from uuid import UUID

from django import forms
from django.utils.crypto import salted_hmac

from accounts.access import own_teams
from accounts.models import User
from core.fields import unseal
from jobs.experiments.sweeps import Asked
from jobs.models import Command, FallbackPolicy
from jobs.runs import lookup
from jobs.runs.resolution import CHEAPEST, Submission
from providers.models import CLOUD_NAMES
from providers.registry import account_names, any_cloud_connected
from skyfare.errors import BadInput, SkyfareError
from skyfare.spec import Task, review
from skyfare.spec.resources import CLOUDS
from skyfare.spec.sweeps import grouped
from web.submit import sweeping
from web.submit.boxes import BOXES, SECTIONS, task_of

AS_BEFORE = "(as before)"  # stands for a secret's value in the earlier run, which no page shows
TEXTS = ["workdir", *(box.name for box in BOXES)]


class TaskForm(sweeping.SweepBoxes):
    key = forms.CharField(widget=forms.HiddenInput, initial=token_hex, required=False, max_length=100)
    opened_with = forms.CharField(widget=forms.HiddenInput, required=False)  # as JSON, to tell what was typed since
    again = forms.CharField(widget=forms.HiddenInput, required=False)  # the run that it was filled from
    workdir = forms.CharField(widget=forms.HiddenInput, required=False)  # a local folder's name
    upload = forms.UUIDField(widget=forms.HiddenInput, required=False)
    confirmation = forms.CharField(required=False)  # the quote brings its own input
    sandbox = forms.BooleanField(label="Use the simulated clouds", required=False)
    resume_from = forms.CharField(
        label="Start from a run's saved work",
        required=False,
        max_length=100,
        help_text="The name of a run of your team.",
    )

    def __init__(self, user: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        teams = list(own_teams(user).values_list("name", flat=True))
        choices = {
            "cloud": {"": "Any that the task allows", CHEAPEST: "Cheapest, spot too"}
            | {name: CLOUD_NAMES[name] for name in CLOUDS},
            "account": {"": "Any"} | {name: name for name in account_names(user)},
            "use_spot": {"": "The default", "true": "Spot", "false": "On demand only"},
            "fallback": {"": "The default"}
            | {name: name for name in FallbackPolicy.objects.values_list("name", flat=True)},
        }
        if not user.is_admin:
            implied = len(teams) == 1 and (self.data.get("team") or self.initial.get("team")) != teams[0]
            prompt = {} if len(teams) == 1 else {"": "Choose…"}
            choices["team"] = {"": teams[0]} if implied else prompt | {name: name for name in teams}
        self.initial.setdefault("opened_with", json.dumps({name: self.initial.get(name) or "" for name in TEXTS}))
        self.user, self.teams = user, teams
        self.offers_sandbox = any_cloud_connected() and (user.is_admin or self["sandbox"].value())
        for box in BOXES:
            attrs: dict[str, Any] = {"placeholder": box.example, "spellcheck": "false", "autocomplete": "off"}
            widget: forms.Widget
            if box.name in choices:
                given = str(self.data.get(box.name) or self.initial.get(box.name) or "")
                options = choices[box.name] | ({given: given} if given and given not in choices[box.name] else {})
                widget = forms.Select(choices=list(options.items()))
            elif box.lines:
                widget = forms.Textarea({**attrs, "rows": box.lines})
            else:
                widget = forms.TextInput({**attrs, "list": box.name in ("accelerators", "team") and f"all-{box.name}"})
            self.fields[box.name] = forms.CharField(
                label=box.label, help_text=box.help, required=False, widget=widget, strip=not box.lines
            )

    @property
    def parts(self) -> dict[str, list[forms.BoundField]]:
        return {title: [self[box.name] for box in boxes] for title, boxes in SECTIONS.items()} | {
            "Sweep": [self[name] for name in sweeping.NAMES]
        }

    def folded(self) -> Iterator[tuple[str, list[forms.BoundField], bool]]:
        """The sections that start shut, unless they hold something."""
        for title, fields in self.parts.items():
            if title[0].isupper():
                yield title, fields, any(field.value() or field.errors for field in fields)

    def task(self) -> Task:
        task = task_of({name: self.cleaned_data[name] for name in TEXTS})
        earlier = {name: self._earlier_secret(name) for name, value in task.secrets.items() if value == AS_BEFORE}
        return task.overridden(secrets=earlier) if earlier else task

    def _earlier_secret(self, name: str) -> str:
        """Only for whoever gave it, since a changed command could print it."""
        again = self.cleaned_data["again"]
        command = (
            lookup.find(self.user, again).commands.filter(number=1, run__user=self.user).first() if again else None
        )
        if command and (value := unseal(command.secrets).get(name)) is not None:
            return str(value)
        fix = f"Write {name}=VALUE, or {name} alone for your team's secret."
        raise BadInput(f"The earlier value of {name} is only for whoever gave it. {fix}", field="secrets")

    def submission(self) -> Submission:
        """As it is quoted."""
        given = self.cleaned_data
        cloud = CHEAPEST if given["cloud"] == CHEAPEST else None
        return Submission(self.task(), cloud, given["sandbox"], resume_from=given["resume_from"] or None)

    def confirmed(self) -> Submission:
        """With its files, and held to the quote that the page showed.

        A second click sends the same key and task, and gets the first run. A changed task is a new run.
        """
        asked, key = self.submission(), self.cleaned_data["key"]
        upload = self._upload_for(asked.task)
        sent = [key, str(upload), asked.resume_from, asked.cloud, asked.sandbox, asked.task.to_document()]
        sent += [self.cleaned_data[name] for name in sweeping.NAMES]
        once = salted_hmac("submit", json.dumps(sent), algorithm="sha256").hexdigest() if key else None
        return replace(asked, upload=upload, idempotency_key=once, confirmation=self.cleaned_data["confirmation"])

    def confirmed_sweep(self) -> Asked | None:
        """None if the form is of one run. A setting may name other files than the task does."""
        if asked := sweeping.sweep_of(self.confirmed(), self.cleaned_data):
            for group in grouped(asked.base.task, asked.changes):
                self._upload_for(group.task)
        return asked

    def _upload_for(self, task: Task) -> UUID | None:
        """A browser sends the workdir alone. An earlier run's files serve only for the very paths that it named."""
        upload, wanted = self.cleaned_data["upload"], _local_paths(task)
        earlier = Command.objects.filter(upload=upload).first() if upload else None
        held = _local_paths(earlier.task) if earlier else {each for each in wanted if upload and each[0] == "workdir"}
        for field, _, _ in sorted(wanted - held, reverse=True):
            if field == "workdir":
                raise BadInput(f"Choose the folder that the task calls {task.workdir}, or remove it.", field=field)
            raise BadInput(f"{field}: This is a local path. Use a bucket, or launch with the CLI.", field=field)
        for field, _, _ in sorted(held - wanted) if wanted else ():
            message = f"The earlier run's files include {field}, which the task no longer names."
            raise BadInput(f"{message} Put that back, or choose the folder again.", field="workdir")
        return upload if wanted else None

    def show(self, error: SkyfareError) -> None:
        """Beside the box whose path is nearest to the error's."""
        path = {"cloud": "resources.cloud", "upload": "workdir"}.get(error.field or "", error.field or "")
        exact = [box.name for box in BOXES if box.path == path] + [path] * (path in ("workdir", "resume_from"))
        exact = exact or list(filter(None, [sweeping.box_for(path)]))
        above = [box.name for box in BOXES if path.startswith((f"{box.path}.", f"{box.path}["))]
        below = [box.name for box in BOXES if path.count(".") and box.path.startswith(f"{path}.")]
        elsewhere = ["more"] * bool(path and self.data.get("more"))
        field = next(iter(exact + above + below + elsewhere), None)
        self.add_error(field, error.message.removeprefix(f"{path}: ") if exact else error.message)


def _local_paths(task: Task) -> set[tuple[str, str, Path]]:
    """Without secrets' values, which a stored task lacks."""
    return set(review.local_sources(Task.from_document(task.without_secrets())))
