import secrets
from typing import Any

from django.contrib.auth.models import AbstractUser
from django.contrib.auth.models import UserManager as DjangoUserManager
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from core import sql
from core.fields import SealedField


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

    is_service = models.BooleanField(default=False, editable=False)  # it acts for one team, by token only
    oidc_identity = models.CharField(
        max_length=600, null=True, unique=True, editable=False
    )  # who they are at the provider

    objects = UserManager()  # type: ignore[misc]

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.is_staff = self.is_superuser = self.is_admin
        super().save(*args, **kwargs)

    def clean(self) -> None:
        """People sign in by name or by address, so neither may be another's. An old clash stops no other change."""
        super().clean()
        stored = User.objects.filter(pk=self.pk).first()
        for field in ("username", "email"):
            word = getattr(self, field)
            if word and word != getattr(stored, field, None) and known_as(word).exclude(pk=self.pk).exists():
                raise ValidationError({field: "Someone else has that name or address."})

    @property
    def is_admin(self) -> bool:
        return self.role == Role.ADMIN

    @property
    def sees_all_teams(self) -> bool:
        return self.role != Role.MEMBER


def known_as(word: str) -> models.QuerySet[User]:
    return User.objects.filter(models.Q(username__iexact=word) | models.Q(email__iexact=word))


class Team(models.Model):
    name = models.CharField(
        max_length=64, unique=True, validators=[RegexValidator(r"^[^\x00-\x1f]+\Z", "Use printable characters.")]
    )
    members = models.ManyToManyField(User, related_name="teams", blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return f"/teams/{self.pk}/"


class TeamSecret(models.Model):
    """A value that the team's tasks get by naming it. No page or route gives it back."""

    team = models.ForeignKey(Team, models.CASCADE, related_name="secrets", db_index=False)
    name = models.CharField(max_length=100)
    value = SealedField()
    set_by = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    set_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint("team", "name", name="one_secret_per_name")]

    def __str__(self) -> str:
        return f"{self.team}: {self.name}"


class Invitation(models.Model):
    """Good for one new account. Only its hash is kept."""

    email = models.EmailField()
    role = models.CharField(max_length=10, choices=Role)
    teams = models.ManyToManyField(Team, related_name="+")
    invited_by = models.ForeignKey(
        User, models.CASCADE, null=True, related_name="+"
    )  # it lasts while they are an admin
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.email


class SignInTry(models.Model):
    """A password that was wrong, or is still being checked."""

    username = models.CharField(max_length=150, db_index=True)
    address = models.CharField(max_length=64, db_index=True)
    at = models.DateTimeField(default=timezone.now, db_index=True)


class Token(models.Model):
    """An API token. Only its hash is kept."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    expires_at = models.DateTimeField(null=True, blank=True)
    used_at = models.DateTimeField("last used", null=True, editable=False)  # to the hour, so that reads seldom write

    def __str__(self) -> str:
        return f"{self.user}: {self.name}"

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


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


def audit(user: User | None, action: str, target: object, /, **detail: Any) -> None:
    AuditEntry.objects.create(user=user, action=action, target=str(target)[:200], detail=detail)


def _new_tag() -> str:
    return secrets.token_hex(6)


class Installation(models.Model):
    """The one row that holds what is true of the whole installation."""

    tag = models.CharField(max_length=32, default=_new_tag, editable=False, help_text="Marks our machines in a cloud.")
    sandbox_when_deployed = models.BooleanField(
        default=False, help_text="Sandbox jobs run on the server's host, as the server's user."
    )
    private_webhooks = models.BooleanField(
        default=False, help_text="Lets every member's webhooks reach private, loopback and link-local addresses."
    )

    class Meta:
        verbose_name_plural = "installation"

    def __str__(self) -> str:
        return self.tag

    @classmethod
    def get(cls) -> "Installation":
        return (sql.find(cls, pk=1) or cls.objects.get_or_create(pk=1))[0]
