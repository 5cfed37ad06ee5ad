"""Authentication and roles. Every view needs a login unless it is marked `login_not_required`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.contrib.auth.models import AbstractBaseUser, AnonymousUser, User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from dashboard.auth import displays
from dashboard.auth.job_tokens import JobToken, find_job_token
from dashboard.auth.throttling import client_address, rate_limiter
from dashboard.core.errors import ARTIFACTS, PROBES, is_api_request, json_error
from dashboard.models import Access, Role, Token, digest

PROGRESS = "/api/v1/progress"  # its answers set the pace, and a gang's ranks may share an address
UNKNOWN_TOKEN = "the token is unknown or has been revoked"
EXPIRED_TOKEN = "the token has expired; log in again with `gpuctl login`"


@dataclass(frozen=True)
class Rights:
    role: str = Role.VIEWER
    namespaces: tuple[str, ...] = ()

    @property
    def operates(self) -> bool:
        return self.role == Role.OPERATOR

    @property
    def submits(self) -> bool:
        return self.operates or bool(self.namespaces)

    def submits_in(self, namespace: str) -> bool:
        return self.operates or namespace in self.namespaces

    def reads_logs_in(self, namespace: str) -> bool:
        return self.submits_in(namespace)

    @property
    def home(self) -> str:
        """The namespace of a job that names none."""
        return "default" if self.submits_in("default") or not self.namespaces else self.namespaces[0]


def rights_of(user: AbstractBaseUser | AnonymousUser) -> Rights:
    if not isinstance(user, User):
        return Rights()
    if user.is_superuser:
        return Rights(Role.OPERATOR)
    access: Access | None = getattr(user, "access", None)
    if access is None:
        return Rights()
    return Rights(access.role, tuple(access.granted) if access.role == Role.SUBMITTER else ())


def find_token(authorization: str) -> Token | None:
    token = _issued_token(authorization)
    return None if token is None or token.expired else token


def has_expired(authorization: str) -> bool:
    token = _issued_token(authorization)
    return token is not None and token.expired


def _issued_token(authorization: str) -> Token | None:
    scheme, _, secret = authorization.strip().partition(" ")
    found = Token.objects.filter(digest=digest(secret.strip()), user__is_active=True).select_related("user")
    return found.first() if scheme.lower() == "bearer" else None


def token_of(request: HttpRequest) -> Token | None:
    return getattr(request, "token", None)


def job_token_of(request: HttpRequest) -> JobToken | None:
    return getattr(request, "job_token", None)


class LoginRequiredMiddleware(MiddlewareMixin):
    """Authenticates a request by its session or by a token, and applies the caller's rate limit."""

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        if not getattr(view, "login_required", True):
            return None if request.path in (*PROBES, PROGRESS) else _throttle(f"address {client_address(request)}")
        refused = self._authenticate(request)
        if request.path.startswith(ARTIFACTS) and not refused:  # bounded by how many are worked on at once
            return None
        display = displays.display_of(request)
        caller = f"display {display.pk}" if display else f"user {request.user.pk}"
        return _throttle(f"address {client_address(request)}" if refused else caller) or refused

    def _authenticate(self, request: HttpRequest) -> HttpResponse | None:
        """Note on the request who makes it. Returns the refusal if nobody known does."""
        authorization = request.headers.get("Authorization") or None
        if secret := displays.secret_presented(request):
            return _as_display(request, secret, by_header=bool(authorization))
        if authorization:
            if job_token := find_job_token(authorization):
                if not request.path.startswith(ARTIFACTS):
                    return json_error("a job's token is good only for its artifacts and its progress", 403)
                vars(request).update(user=AnonymousUser(), job_token=job_token)
                return None
            token = find_token(authorization)
            if token is None:
                return challenge(EXPIRED_TOKEN if has_expired(authorization) else UNKNOWN_TOKEN)
            # Another site can make a browser send its cookies, but not this header.
            vars(request).update(user=token.user, token=token, _dont_enforce_csrf_checks=True)
        elif not request.user.is_authenticated:
            if is_api_request(request):
                return challenge("log in, or send `Authorization: Bearer TOKEN`")
            return redirect_to_login(request.get_full_path())
        return None


def _as_display(request: HttpRequest, secret: str, *, by_header: bool) -> HttpResponse | None:
    """Authenticate as a display. A user's session in the same browser adds no rights, even once it is revoked."""
    display = displays.find_display(secret)
    if display is None:
        return challenge(UNKNOWN_TOKEN) if by_header or is_api_request(request) else displays.revoked(request)
    if not displays.is_for_displays(request):
        return json_error("a display's token is good only for the wall and its feeds", 403)
    vars(request).update(user=AnonymousUser(), display=display)
    return None


def _throttle(caller: str) -> HttpResponse | None:
    if rate_limiter.allows(caller, settings.REQUESTS_A_SECOND):
        return None
    response = json_error(f"more than {settings.REQUESTS_A_SECOND:g} requests a second; follow a feed instead", 429)
    response["Retry-After"] = 1
    return response


def challenge(cause: str) -> HttpResponse:
    response = json_error(cause, 401)
    response["WWW-Authenticate"] = "Bearer"
    return response


def template_context(request: HttpRequest) -> dict[str, Rights]:
    return {"rights": rights_of(getattr(request, "user", AnonymousUser()))}
