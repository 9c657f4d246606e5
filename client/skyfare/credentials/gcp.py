from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from skyfare.credentials.reading import Unusable, assignments, json_object, text_of, word

PASTE = "a service account's JSON key, whole"

# Other kinds of key tell their reader to run a program or fetch a URL, which a server must not do for a pasted file.
NEEDS = {
    "service_account": ("client_email", "private_key"),
    "authorized_user": ("client_id", "client_secret", "refresh_token"),
}


def sources(environ: Mapping[str, str], home: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    gcloud = Path(environ.get("CLOUDSDK_CONFIG", home / ".config/gcloud"))
    active = text_of(gcloud / "active_config").strip() or "default"
    configured = assignments(text_of(gcloud / "configurations" / f"config_{active}")).get("project")
    named = environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    for path in [*([Path(named)] if named else []), gcloud / "application_default_credentials.json"]:
        key = json_object(text_of(path))
        project = environ.get("GOOGLE_CLOUD_PROJECT") or key.get("project_id") or configured
        yield str(path), {"key": key, "project": project}


def from_text(text: str) -> dict[str, Any]:
    return {"key": json_object(text)}


def check(fields: Mapping[str, Any]) -> dict[str, Any]:
    key = fields.get("key")
    if not isinstance(key, dict) or str(key.get("type")) not in NEEDS:
        raise Unusable(f"That is not a GCP key that Skyfare can use. Give {PASTE}.")
    if lacking := [name for name in NEEDS[key["type"]] if not key.get(name)]:
        raise Unusable(f"The GCP key has no {lacking[0]}. Give {PASTE}.")
    project = word(fields, "project") or word(key, "project_id", "quota_project_id")
    if not project:
        raise Unusable("The GCP key names no project. Add --project PROJECT_ID.")
    return {"key": key, "project": project}
