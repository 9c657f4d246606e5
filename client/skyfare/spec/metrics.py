"""`metrics`: the patterns that read numbers from the log. And which of a task's `envs` are its parameters."""

import re
import warnings
from typing import Annotated, Any

from pydantic import BeforeValidator

from skyfare.points import LONGEST_NAME
from skyfare.spec.base import refuse

MOST_PATTERNS, LONGEST_PATTERN = 50, 500
EXAMPLE = r"'loss=(\S+)'"
CREDENTIAL = re.compile(
    r"(^|_)(PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIALS?|APIKEY|(API|ACCESS|PRIVATE|ACCOUNT|AUTH)_KEY)(_|$)"
    r"|(^|_)(?<!BOS_)(?<!EOS_)(?<!PAD_)(?<!UNK_)(?<!SEP_)(?<!CLS_)(?<!MASK_)(?<!PER_)TOKEN$",
    re.IGNORECASE,
)


def is_credential(name: str) -> bool:
    """SkyPilot's task files often have a token or a registry's password under `envs`."""
    return bool(CREDENTIAL.search(name))


def _patterns(written: Any) -> dict[str, str]:
    """They are only compiled here. A node runs them, in a process that it can stop."""
    if not isinstance(written, dict):
        raise ValueError(f"Write each name with its pattern, like {{loss: {EXAMPLE}}}.")
    if len(written) > MOST_PATTERNS:
        raise ValueError(f"These are {len(written)} patterns. Write at most {MOST_PATTERNS}, or use log_metrics.")
    for key, pattern in written.items():
        name = str(key)
        if not (name.strip() == name and name.isprintable() and 0 < len(name) <= LONGEST_NAME):
            refuse(f"A metric's name is one line of at most {LONGEST_NAME} characters.", name[:LONGEST_NAME])
        if not isinstance(pattern, str) or len(pattern) > LONGEST_PATTERN:
            refuse(f"Write a pattern of at most {LONGEST_PATTERN} characters, in single quotes, like {EXAMPLE}.", name)
        if not pattern.replace("\t", " ").isprintable():
            refuse("A pattern reads one line of text. Put it in single quotes, where a backslash stays as it is.", name)
        try:
            with warnings.catch_warnings(action="ignore"):
                groups = re.compile(pattern).groups
        except (re.error, OverflowError, RecursionError) as error:
            refuse(f"This is not a regular expression: {error}. Write one like {EXAMPLE}.", name)
        if not groups:
            refuse(f"This has no group. Put parentheses around the number, like {EXAMPLE}.", name)
        if groups > 1:
            refuse(f"This has {groups} groups. Keep the one around the number, and write the others as (?:...).", name)
    return {str(name): pattern for name, pattern in written.items()}


Patterns = Annotated[dict[str, str], BeforeValidator(_patterns)]
