"""Django's settings. What an operator may change is declared in `dashboard.config` and the groups loaded below."""

import hashlib
import logging
import os
from importlib.resources import files
from pathlib import Path

import environ
from django.core.exceptions import ImproperlyConfigured

from controllers.artifacts.location import locate
from controllers.sdk.gpucloud_artifacts import MOST_CHUNK_BYTES
from controllers.telemetry.settings import TelemetrySettings
from controllers.util.settings import SettingError
from dashboard.auth.oidc_settings import read_oidc
from dashboard.config import ConsoleSettings
from dashboard.launcher.state import persistent_secret, state_directory

STATE = state_directory()
try:
    _console = ConsoleSettings.from_environment()
    OIDC = read_oidc(os.environ)
    TELEMETRY = TelemetrySettings.from_environment()
    ARTIFACTS = locate(_console.artifacts or str(STATE / "artifacts"), _console.s3_endpoint)
except SettingError as error:
    raise ImproperlyConfigured(f"{error}.") from None

INSTALLATION_ID = _console.installation_id or persistent_secret(STATE / "installation-id", 8)
KUBECONFIG = _console.kubeconfig
KUBE_CONTEXT = _console.context
REDIS_URL = _console.redis_url
# Several installations may share a Redis server, and browsers share cookies between the ports of a host.
PREFIX = f"gpucloud-{hashlib.sha256(INSTALLATION_ID.encode()).hexdigest()[:8]}"

SECRET_KEY = _console.secret_key or persistent_secret(STATE / "secret-key", 32)
DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", *_console.allowed_hosts]
SESSION_COOKIE_NAME = f"{PREFIX}-session"
CSRF_COOKIE_NAME = f"{PREFIX}-csrf"
DATA_UPLOAD_MAX_MEMORY_SIZE = 2**20
FILE_UPLOAD_MAX_MEMORY_SIZE = MOST_CHUNK_BYTES  # or each chunk would pass through a temporary file
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_100  # a bulk action on every node of the largest fleet
CSRF_FAILURE_VIEW = "dashboard.core.errors.csrf_failure"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "fleet"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"} for name in ("MinimumLength", "CommonPassword")
]

if _console.database_url:
    DATABASES = {"default": environ.Env.db_url_config(_console.database_url)}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": STATE / "db.sqlite3"}}
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    options = {"timeout": 20, "transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"}
else:
    # Under ASGI every request has a thread, and without a pool each thread would open a connection.
    # Health checks stay off: after a restart of the server, their backoff makes requests wait out the timeout.
    # The pool's own backoff doubles until `reconnect_timeout`, so a long one would outlast the outage by as much again.
    pool = {"min_size": 1, "max_size": 10, "timeout": 10, "reconnect_timeout": 3}
    # A server that vanishes without hanging up is given up after about 30 s, and not after TCP's two hours.
    silence = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
    options = {"pool": pool, **silence}
DATABASES["default"]["OPTIONS"] = {**options, **DATABASES["default"].get("OPTIONS", {})}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "dashboard",
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "dashboard.auth.headers.ContentSecurityPolicyMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "dashboard.core.errors.JsonErrorMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "dashboard.core.errors.AllowedHostsMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "dashboard.auth.access.LoginRequiredMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "dashboard.rewind.middleware.RewindTimeMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "dashboard.urls"
TIME_ZONE = "UTC"
USE_I18N = False
FORMAT_MODULE_PATH = "dashboard.formats"

# A wheel holds the templates and static files inside this package; a checkout has them beside it.
PACKAGE = Path(__file__).parent
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.auth.access.template_context",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static", ("plotly", str(files("plotly") / "package_data"))]
SERVESTATIC_USE_FINDERS = True
SERVESTATIC_MAX_AGE = 0  # files keep their names between releases, so browsers must ask whether they changed

PREVIEW_SECONDS = float(_console.preview_seconds)
RECORD_HOURS = _console.record_hours
RECORD_MB = _console.record_mb
# A saved log is read on its job's page, which needs the job's record.
HISTORY_DAYS = max(_console.history_days, _console.saved_log_days if _console.save_logs else 0)
FINISHED_FEED_SECONDS = _console.finished_feed_seconds
REMOVE_FINISHED_SECONDS = _console.remove_finished_seconds
REQUESTS_A_SECOND = _console.requests_a_second
LOGIN_DAYS = _console.login_days
MOST_SOCKETS = _console.most_sockets
EXEC_NAMESPACES = _console.exec_namespaces
EXEC_SESSIONS = _console.exec_sessions
EXEC_USER_SESSIONS = _console.exec_user_sessions
EXEC_IDLE_SECONDS = _console.exec_idle_seconds
WORKER_PROBES = _console.worker_probe_host, _console.worker_probe_port
WORKER_METRICS_TOKEN = _console.worker_metrics_token
COLLECT_ON = _console.collect_on
COLLECT_HOURS = _console.collect_hours
SAVE_LOGS = _console.save_logs
SAVED_LOG_DAYS = _console.saved_log_days
SAVED_LOG_JOB_MB = _console.saved_log_job_mb
SAVED_LOG_MB = _console.saved_log_mb
SAVED_LOG_STREAMS = _console.saved_log_streams

# Browsers reach us through a proxy that ends TLS. Probes and pods' tokens come straight, by the cluster's network.
HTTPS = _console.https
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = HTTPS
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = HTTPS
SECURE_HSTS_SECONDS = 365 * 86400 * HTTPS
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if HTTPS else None
TRUSTED_PROXIES = int(HTTPS) if _console.trusted_proxies is None else _console.trusted_proxies
SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$", r"^api/"]

LOG_LEVEL = _console.log_level.upper()
logging.captureWarnings(True)
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
        "json": {"()": "dashboard.core.log_format.JsonFormatter"},
    },
    "filters": {"database": {"()": "dashboard.core.database.DatabaseErrorFilter"}},
    "handlers": {
        "stderr": {
            "class": "logging.StreamHandler",
            "formatter": _console.log_format,
            "filters": ["database"],
        }
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "controllers": {"level": LOG_LEVEL},
        "dashboard": {"level": LOG_LEVEL},
        "psycopg.pool": {"level": "ERROR"},  # it warns of every attempt to connect
    },
}
