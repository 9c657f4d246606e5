"""With --json, standard output gets one JSON value and nothing else."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from skyfare.errors import BadInput, SkyfareError

EXIT_STATUS = {"succeeded": 0, "failed": 100, "cancelled": 103}
UNFINISHED = 101
as_json = False


def show(value: Any, text: str) -> None:
    """A command's result."""
    if as_json or text:
        print(json.dumps(value) if as_json else text, flush=True)


def save(name: str, body: bytes) -> None:
    """A command's result that is a CSV file. The name `-` is standard output."""
    if name == "-":
        return show({"csv": body.decode()}, body.decode().removesuffix("\n"))
    try:
        with open(name, "wb") as file:
            file.write(body)
    except OSError as error:
        raise BadInput(f"Cannot write {name}: {error.strerror}.") from None
    return show({"file": name}, f"Wrote {name}.")


def say(text: str) -> None:
    """A progress message, left out with --json."""
    if not as_json:
        print(text, flush=True)


def warn(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fail(error: SkyfareError) -> None:
    if as_json:
        print(json.dumps(error.as_json()))
    else:
        warn(f"Error: {error.message}")


def confirm(question: str, yes: bool) -> None:
    """Prompts only on a terminal, and not with --yes or --json."""
    if yes or as_json or not sys.stdin.isatty():
        return
    try:
        answer = input(f"{question} [Y/n] ").strip().lower()
    except EOFError:
        answer = "n"
    if answer not in ("", "y", "yes"):
        raise SkyfareError("Nothing was done.", code="declined")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(header), *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def elapsed(start: str, end: str | None = None) -> str:
    from datetime import UTC, datetime

    from skyfare.display import duration_text

    until = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return duration_text((until - datetime.fromisoformat(start)).total_seconds())
