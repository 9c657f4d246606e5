"""The part of the form for connecting a cloud that says who Skyfare signs in as."""

from typing import Any

from django import forms
from django.conf import settings

from skyfare.clouds import credentials
from skyfare.clouds.reading import Unusable

HOST = "host"


class SecretTextarea(forms.Textarea):
    """A secret is never written back into the page."""

    def format_value(self, value: object) -> None:
        return None


class CredentialsForm(forms.Form):
    """It has a field for each of the credentials' flags. Once it is valid, `credentials` has what to store."""

    source = forms.ChoiceField(label="Credentials", widget=forms.RadioSelect, required=False)
    pasted = forms.CharField(
        label="Key", widget=SecretTextarea({"rows": 5, "autocomplete": "off", "spellcheck": "false"}), required=False
    )

    def __init__(self, cloud: str, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.cloud = cloud
        # The keys in a deployed server's files and variables are its operator's, and not for an admin to pick up.
        self.found = {} if settings.DEPLOYED else {each.source: each.credentials for each in credentials.find(cloud)}
        choices = [*((name, f"Use {name}") for name in self.found), ("", "Paste them")]
        if host := credentials.host_identity(cloud):
            choices.append((HOST, f"Use {host}"))
        self.fields["source"].choices, self.initial["source"] = choices, choices[0][0]  # type: ignore[attr-defined]
        if len(choices) == 1:
            del self.fields["source"]
        self.fields["pasted"].help_text = f"Paste {credentials.reader(cloud).PASTE}."
        own = {flag: each for flag, each in credentials.flags(cloud).items() if not (each.setting or each.local)}
        self.flags = [each.field for each in own.values()]
        for flag, (field, about, *_) in own.items():
            label = flag.strip("-").replace("-", " ").capitalize().replace(" arn", " ARN").replace(" id", " ID")
            self.fields[field] = forms.CharField(
                label=label, required=False, help_text=f"{about[0].upper()}{about[1:]}."
            )
        self.order_fields(["source", "pasted", *self.flags])

    def clean(self) -> dict[str, Any]:
        asked = self.cleaned_data
        source, pasted = asked.get("source", ""), asked.get("pasted", "")
        try:
            if source == HOST and pasted:
                raise Unusable("Paste a key or use the host's identity, not both.")
            given = {"host_identity": True} if source == HOST else pasted or self.found.get(source, "")
            self.credentials = credentials.accept(self.cloud, given, **{name: asked.get(name) for name in self.flags})
        except Unusable as error:
            self.add_error("pasted", str(error))
        return asked
