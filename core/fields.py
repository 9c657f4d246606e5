"""Model fields that every app shares."""

import base64
import hashlib
import json
from decimal import Decimal
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models

from core.money import to_millionths
from skyfare.errors import SkyfareError


class MoneyField(models.Field):
    """A Decimal in Python and whole millionths in the database, because SQLite sums decimals as floats."""

    def get_internal_type(self) -> str:
        return "BigIntegerField"

    def from_db_value(self, value: int | None, expression: Any, connection: Any) -> Decimal | None:
        return None if value is None else Decimal(value).scaleb(-6)

    def to_python(self, value: Any) -> Decimal | None:
        try:
            return None if value is None else Decimal(str(value))
        except ArithmeticError:
            raise ValidationError("Enter an amount, such as 12.50.") from None

    def get_prep_value(self, value: Any) -> int | None:
        return None if value is None else int(to_millionths(Decimal(str(value))).scaleb(6))

    def formfield(self, *args: Any, **kwargs: Any) -> Any:
        return super().formfield(**{"form_class": forms.DecimalField, "max_digits": 18, "decimal_places": 6, **kwargs})


def _cipher() -> Any:
    from cryptography.fernet import Fernet, MultiFernet  # 7 MB, so only once it is needed

    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    digests = [hashlib.sha256(b"skyfare.sealed:" + key.encode()).digest() for key in keys]
    return MultiFernet([Fernet(base64.urlsafe_b64encode(digest)) for digest in digests])


def seal(value: Any) -> str:
    """Encrypt a JSON value for a SealedField."""
    return _cipher().encrypt(json.dumps(value).encode()).decode()


def unseal(sealed: str) -> Any:
    """Decrypt a SealedField. An empty one holds an empty mapping."""
    if not sealed:
        return {}
    from cryptography.fernet import InvalidToken

    try:
        return json.loads(_cipher().decrypt(sealed))
    except InvalidToken:
        raise SkyfareError(
            "A stored secret was encrypted with another key. Put the earlier key back in SKYFARE_SECRET_KEY or "
            "secret.key, or enter the secret again."
        ) from None


class SealedField(models.TextField):
    """Holds what `seal` returns. It stays encrypted in memory too, so no page, log or traceback can show it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"editable": False, "blank": True, "default": "", **kwargs})
