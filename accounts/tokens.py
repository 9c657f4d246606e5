"""API tokens and one-time sign-in links."""

import hashlib
import secrets
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from accounts.models import SignInLink, Token, User, audit
from skyfare import home

LINK_LIFETIME = timedelta(minutes=15)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def create_token(user: User, name: str, expires_at: datetime | None = None) -> str:
    secret = "skyfare_" + secrets.token_urlsafe(32)
    token = Token.objects.create(user=user, name=name, digest=digest(secret), expires_at=expires_at)
    audit(user, "token.create", token)
    return secret


def user_for_token(secret: str) -> User | None:
    current = Q(tokens__expires_at=None) | Q(tokens__expires_at__gt=timezone.now())
    return User.objects.filter(current, tokens__digest=digest(secret), is_active=True).first()


def create_sign_in_path(user: User) -> str:
    secret = secrets.token_urlsafe(32)
    SignInLink.objects.filter(expires_at__lt=timezone.now()).delete()
    SignInLink.objects.create(user=user, digest=digest(secret), expires_at=timezone.now() + LINK_LIFETIME)
    return f"/sign-in/{secret}/"


def use_sign_in_link(secret: str) -> User | None:
    links = SignInLink.objects.filter(digest=digest(secret), expires_at__gt=timezone.now(), user__is_active=True)
    link = links.select_related("user").first()
    return link.user if link and links.delete()[0] else None


def local_url() -> str:
    """Where processes on this host reach the server."""
    return home.read("server.json").get("url") or settings.PUBLIC_URL


def leave_local_login(url: str) -> None:
    """Whoever can read the home folder owns the installation, so the CLI there signs in as its first admin."""
    token = home.read("local-login.json").get("token", "")
    if not user_for_token(token):
        admin = User.objects.filter(role="admin", is_active=True).order_by("pk").first()
        if admin is None:
            taken = User.objects.filter(username="admin").exists()
            admin = User.objects.create_superuser(f"admin-{secrets.token_hex(2)}" if taken else "admin")
        token = create_token(admin, "local login")
    home.write("local-login.json", {"url": url, "token": token})
