"""JSON bodies, within limits of size and depth."""

import json
from itertools import chain
from typing import IO, Any

from rest_framework.parsers import BaseParser

from core.validation import require_few_values
from skyfare.errors import BadInput

MAX_DEPTH = 40
MAX_VALUES = 1_000_000  # room for the file list of the largest upload


class BoundedJson(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        body = stream.read()  # whose length web.middleware has checked
        require_few_values(body, MAX_VALUES)
        try:
            value = json.loads(text := body.decode(json.detect_encoding(body)), parse_constant=_no_constant)
            _check_depth(value)
            if "\\u" in text:  # the only way to write either of these
                _check_text(value)
        except RecursionError:
            raise BadInput(f"JSON may be nested {MAX_DEPTH} deep at most.") from None
        except ValueError as error:
            raise BadInput(f"The body is not valid JSON: {error}.") from None
        return value


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        inner = (each.values() if type(each) is dict else each for each in level if type(each) in (dict, list))
        if not (level := list(chain.from_iterable(inner))):
            return
    raise RecursionError


def _check_text(value: Any) -> None:
    if isinstance(value, str):
        if b"\0" in value.encode():  # half a surrogate pair raises too
            raise ValueError("a string holds a NUL character")
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_text(item)
