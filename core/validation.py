"""Bounded types for pydantic, which any database column can hold, and the bound on what is given to a parser."""

from typing import Annotated

from pydantic import Field

from skyfare.errors import TooLarge

Line = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]
Small = Annotated[int, Field(ge=0, lt=2**31)]


def require_few_values(json: bytes, most: int) -> None:
    """Counted before parsing, because three bytes of JSON can take a hundred in memory."""
    if len(json) > most and sum(map(json.count, (b",", b"[", b"{"))) > most:
        raise TooLarge(f"A request may hold {most:,} commas and brackets at most. Send less.")
