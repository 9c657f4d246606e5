import secrets
from typing import Any

from django.contrib.auth.models import AbstractUser
from django.contrib.auth.models import UserManager as DjangoUserManager
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone


class Role(models.TextChoices):
    MEMBER = "member"
    MANAGER = "manager"
    ADMIN = "admin"


class UserManager(DjangoUserManager["User"]):
    def create_superuser(self, *args: Any, **fields: Any) -> "User":
        return super().create_superuser(*args, **{**fields, "role": Role.ADMIN})


class User(AbstractUser):
    role = models.CharField(
        max_length=10,
        choices=Role,
        default=Role.MEMBER,
        help_text="Members work in their teams. Managers also read every team's runs and spend. Admins do anything.",
    )

    objects = UserManager()  # type: ignore[misc]

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.is_staff = self.is_superuser = self.is_admin
        super().save(*args, **kwargs)

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def sees_all_teams(self) -> bool:
        return self.role != Role.MEMBER


class Team(models.Model):
    name = models.CharField(
        max_length=64, unique=True, validators=[RegexValidator(r"^[^\x00-\x1f]+\Z", "Use printable characters.")]
    )
    members = models.ManyToManyField(User, related_name="teams", blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Token(models.Model):
    """An API token. Only its hash is kept."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"{self.user}: {self.name}"


class SignInLink(models.Model):
    """Good for one use. Only its hash is kept."""

    user = models.ForeignKey(User, models.CASCADE)
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()


class AuditEntry(models.Model):
    at = models.DateTimeField(default=timezone.now, db_index=True)
    user = models.ForeignKey(User, models.SET_NULL, null=True)
    action = models.CharField(max_length=60)
    target = models.CharField(max_length=200)
    detail = models.JSONField(default=dict)

    class Meta:
        verbose_name_plural = "audit trail"

    def __str__(self) -> str:
        return f"{self.action} {self.target}"


def audit(user: User | None, action: str, target: object, **detail: Any) -> None:
    AuditEntry.objects.create(user=user, action=action, target=str(target)[:200], detail=detail)


def _new_tag() -> str:
    return secrets.token_hex(6)


class Installation(models.Model):
    """The one row that holds what is true of the whole installation."""

    tag = models.CharField(max_length=32, default=_new_tag, editable=False, help_text="Marks our machines in a cloud.")
    sandbox_when_deployed = models.BooleanField(
        default=False, help_text="Sandbox jobs run on the server's host, as the server's user."
    )

    class Meta:
        verbose_name_plural = "installation"

    def __str__(self) -> str:
        return self.tag

    @classmethod
    def get(cls) -> "Installation":
        return cls.objects.get_or_create(pk=1)[0]
