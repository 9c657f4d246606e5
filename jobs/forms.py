from secrets import token_hex
from typing import Any

from django import forms

from jobs.submission import CHEAPEST, Submission
from skyfare.errors import BadInput, SkyfareError
from skyfare.spec import Task
from skyfare.spec.resources import CLOUDS

RESOURCES = ("accelerators", "cpus", "memory", "disk_size")
LIMITS = ("max_price_per_hour", "max_cost", "max_duration")


def _text(label: str | None = None, lines: int = 0) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.Textarea({"rows": lines}) if lines else None)


class TaskForm(forms.Form):
    """Only gathers text. The spec checks it, as it does a file's."""

    name = _text()
    accelerators = _text("GPUs, like A100:8")
    num_nodes = _text("Nodes")
    cpus = _text("CPUs")
    memory = _text()
    disk_size = _text()
    cloud = forms.ChoiceField(choices=[(name, name) for name in (CHEAPEST, *CLOUDS)], required=False)
    workdir = _text("Git repository")
    setup = _text(lines=3)
    run = _text(lines=5)
    envs = _text("Variables, one NAME=value a line", 2)
    secrets = _text("Secrets, one NAME=value a line", 2)
    dataset = _text()
    fallback = _text()
    max_price_per_hour = _text()
    max_cost = _text()
    max_duration = _text()
    expected_duration = _text()
    deadline = _text()
    team = _text()
    experiment = _text()
    model_family = _text()
    key = forms.CharField(widget=forms.HiddenInput, initial=token_hex, required=False, max_length=100)

    def submission(self) -> Submission:
        given: dict[str, Any] = {key: text.replace("\r\n", "\n") for key, text in self.cleaned_data.items() if text}
        cloud, key = given.pop("cloud", None), given.pop("key", None)
        for section, names in (("resources", RESOURCES), ("limits", LIMITS)):
            given[section] = {name: given.pop(name) for name in names if name in given}
        for name in given.keys() & {"envs", "secrets"}:
            pairs = [line.partition("=") for line in given[name].splitlines() if line.strip()]
            if not all(equals for _, equals, _ in pairs):
                raise BadInput("Write one NAME=value on each line.", field=name)
            given[name] = {variable.strip(): value for variable, _, value in pairs}
        if "workdir" in given:
            given["workdir"] = {"url": given["workdir"]}
        return Submission(Task(**given), cloud, idempotency_key=key)

    def show(self, error: SkyfareError) -> None:
        field = next((part for part in (error.field or "").split(".") if part in self.fields), None)
        self.add_error(field, error.message.removeprefix(f"{error.field}: ") if field else error.message)
