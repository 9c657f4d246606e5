"""Django's settings. Operators change them through the environment: see docs/configuration.md."""

import os
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import dj_database_url

from core.keys import secret_keys
from skyfare import __version__
from skyfare.home import home

warnings.filterwarnings("ignore", module=r"asyncssh\.crypto")  # about ciphers that it still offers

ROOT = Path(__file__).resolve().parents[1]
HOME = home()
HOME.mkdir(mode=0o700, parents=True, exist_ok=True)

DEPLOYED = os.environ.get("SKYFARE_DEPLOY") == "1"
PUBLIC_URL = os.environ.get("SKYFARE_PUBLIC_URL", "").rstrip("/")  # where browsers and real nodes reach the server
PEER_HOST = os.environ.get("SKYFARE_PEER_HOST", "127.0.0.1")  # where other web hosts reach this one
REDIS_URL = os.environ.get("REDIS_URL", "")
STORE = os.environ.get("SKYFARE_STORE", "")  # a bucket's URL, to keep logs, uploads and bills there and not on disk
UPLOAD_GB = float(os.environ.get("SKYFARE_UPLOAD_GB", 5))  # the most that one launch may upload
KEEP_GB = float(os.environ.get("SKYFARE_KEEP_GB", 20))  # of a workdir's changes, unless the task's `keep` chooses
UPLOAD_KEEP_DAYS = float(os.environ.get("SKYFARE_UPLOAD_KEEP_DAYS", 7))  # after a run has ended, for a retry
# A machine that its cloud calls running counts as lost after this long without a word, while the server is up.
SILENCE_SECONDS = int(os.environ.get("SKYFARE_SILENCE_SECONDS", 1800))
MIN_FREE_MB = int(os.environ.get("SKYFARE_MIN_FREE_MB", 256))  # with less, new work is refused
LOG_MB = float(os.environ.get("SKYFARE_LOG_MB", 500))  # for each run, beyond which the middle goes. 0 is no limit
SUBMISSIONS_PER_MINUTE = int(os.environ.get("SKYFARE_SUBMISSIONS_PER_MINUTE", 6000))  # for each user
# 0 keeps for ever. Logs and checkpoints count from the end of their run.
KEEP_DAYS = {
    kind: float(os.environ.get(f"SKYFARE_KEEP_{kind.upper()}_DAYS", days))
    for kind, days in {"logs": 365, "checkpoints": 0, "quotes": 90, "prices": 400}.items()
}

SECRET_KEY, *SECRET_KEY_FALLBACKS = secret_keys(HOME)
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if DEPLOYED:  # behind a proxy that ends TLS
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    # These use no cookie, and may be on loopback.
    SECURE_REDIRECT_EXEMPT = ["^(agent|api|store)/", "^(healthz|metrics)$"]
    SECURE_HSTS_SECONDS = 365 * 86400
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

INSTALLED_APPS = [
    "config.apps.ServerConfig",
    "accounts",
    "providers",
    "pricing",
    "jobs",
    "billing",
    "notifications",
    "web",
    "operations",
    "config.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django.forms",
    "django_htmx",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "web.middleware.Guards",
    "django.middleware.common.CommonMiddleware",
    "web.middleware.AgentCalls",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "api.authentication.bearer_middleware",
    "api.authentication.lasting_replies_middleware",
    "web.middleware.SignInRequired",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "web.errors.PageErrors",
]
ROOT_URLCONF = "config.urls"
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"  # for our list of errors, in templates/django/
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ROOT / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DATABASES: dict[str, Any]
if os.environ.get("DATABASE_URL"):
    DATABASES = {"default": dj_database_url.config(conn_max_age=600, conn_health_checks=True)}
    DATABASES["default"].setdefault("OPTIONS", {})["prepare_threshold"] = 2  # reaches only core.sql
else:
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": HOME / "skyfare.sqlite3",
            "CONN_MAX_AGE": None,
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 60,
                # FULL, because a row that a power cut takes back could leave a machine without one.
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
            },
        }
    }
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "/"
SESSION_COOKIE_NAME = "skyfare_session"  # browsers share localhost's cookies between ports
CSRF_COOKIE_NAME = "skyfare_csrf"
CSRF_FAILURE_VIEW = "web.errors.stale_form"

# Single sign-on: see docs/access.md.
OIDC = {
    name: os.environ.get(f"SKYFARE_OIDC_{name.upper()}", "")
    for name in ("issuer", "client_id", "client_secret", "domains")
}

TIME_ZONE = "UTC"
USE_I18N = False

STATIC_URL = "/static/"
STATICFILES_DIRS = [ROOT / "static"]
WHITENOISE_USE_FINDERS = True  # served from the package, so there is nothing to collect
DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20  # room for the file list of a large workdir
DATA_UPLOAD_MAX_NUMBER_FILES, DATA_UPLOAD_MAX_NUMBER_FIELDS = 1000, 2000  # the parts of a bill

_mail = urlsplit(os.environ.get("SKYFARE_SMTP_URL", ""))
EMAIL_HOST, EMAIL_TIMEOUT = _mail.hostname or "", 20
EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = unquote(_mail.username or ""), unquote(_mail.password or "")
EMAIL_USE_SSL = _mail.scheme == "smtps"
EMAIL_USE_TLS = bool(EMAIL_HOST_USER) and not EMAIL_USE_SSL  # a password is never sent in the clear
EMAIL_PORT = _mail.port or (465 if EMAIL_USE_SSL else 587 if EMAIL_USE_TLS else 25)
DEFAULT_FROM_EMAIL = os.environ.get("SKYFARE_MAIL_FROM", "skyfare@localhost")

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "api.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated", "api.declared.DeclaredInputOnly"],
    "DEFAULT_PARSER_CLASSES": [
        "api.parsers.BoundedJson",
        "rest_framework.parsers.FormParser",
        "rest_framework.parsers.MultiPartParser",
    ],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "api.errors.api_error",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Skyfare",
    "VERSION": __version__,
    "DESCRIPTION": "Money is a decimal string, and times are ISO 8601 in UTC. Lists are paged: follow `next`.",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "PREPROCESSING_HOOKS": ["api.schema.only_the_api"],
    "POSTPROCESSING_HOOKS": [
        "api.schema.add_errors",
        "api.schema.drop_blank_defaults",
        "api.schema.add_task_and_examples",
    ],
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(process)d %(name)s: %(message)s"}},
    "filters": {"outages": {"()": "operations.logs.Outages"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain", "filters": ["outages"]}},
    "root": {"handlers": ["stderr"], "level": os.environ.get("SKYFARE_LOG_LEVEL", "WARNING")},
    "loggers": {"django": {"handlers": [], "level": "ERROR"}},
}
