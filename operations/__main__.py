"""What `skyfare backup`, `restore` and `rotate-key` run. They work on the database itself, and need no server."""

import json
import os
import sys
from pathlib import Path

import django
from django.db import DatabaseError

from skyfare.errors import SkyfareError

os.umask(0o077)
os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
django.setup()

from operations import backups, keys  # noqa: E402  needs Django to be set up

action, argument = sys.argv[1:]
try:
    answer = keys.rotate(argument == "forget") if action == "rotate" else getattr(backups, action)(Path(argument))
except DatabaseError as error:
    answer = {**SkyfareError(f"The database said: {str(error).strip()}").as_json(), "status": 500}
except SkyfareError as error:
    answer = {**error.as_json(), "status": error.http_status}
print(json.dumps(answer))
