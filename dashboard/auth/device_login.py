"""The two routes that `gpuctl login` calls with no token, and the page on which a person confirms its code."""

from datetime import UTC

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods, require_POST

from controllers.actions.outcome import Refused
from controllers.client.device_login import GRANT_TYPE
from controllers.util.words import capital
from dashboard.auth import device_codes
from dashboard.auth.access import token_of
from dashboard.auth.throttling import client_address
from dashboard.core.errors import json_error
from dashboard.core.idempotency import idempotent, new_key


@login_not_required
@csrf_exempt
@never_cache
@require_POST
def authorize(request: HttpRequest) -> HttpResponse:
    try:
        codes = device_codes.begin(request.POST.get("host", ""), client_address(request))
    except Refused as refused:
        return json_error(str(refused), refused.code)
    page = request.build_absolute_uri(reverse("device"))
    return JsonResponse(
        {
            "device_code": codes.device,
            "user_code": codes.user,
            "verification_uri": page,
            "verification_uri_complete": f"{page}?code={codes.user}",
            "expires_in": device_codes.LIFETIME.seconds,
            "interval": device_codes.INTERVAL_SECONDS,
        }
    )


@login_not_required
@csrf_exempt
@never_cache
@require_POST
def exchange(request: HttpRequest) -> HttpResponse:
    if request.POST.get("grant_type") != GRANT_TYPE:
        return json_error("unsupported_grant_type", 400)
    try:
        token, secret = device_codes.redeem(request.POST.get("device_code", ""))
    except device_codes.NotGranted as error:
        return json_error(str(error), 400)
    assert token.expires_at
    return JsonResponse(
        {
            "access_token": secret,
            "token_type": "Bearer",
            "expires_in": settings.LOGIN_DAYS * 86400,
            "expires_at": f"{token.expires_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "user": token.user.username,
        }
    )


@never_cache
@require_http_methods(["GET", "POST"])
@idempotent
def confirm(request: HttpRequest) -> HttpResponse:
    user = request.user
    if token_of(request) or not isinstance(user, User):  # or a leaked token could make one that outlives it
        raise PermissionDenied
    typed = (request.POST or request.GET).get("code", "")
    context = {"days": settings.LOGIN_DAYS, "done": request.GET.get("done"), "typed": typed}
    if not typed:
        return render(request, "device.html", context)
    try:
        code = device_codes.find_pending(typed, user)
        if request.method == "POST":
            confirmed = request.POST.get("answer") == "confirm"
            device_codes.decide(code, user, confirmed=confirmed)
            return redirect(f"{reverse('device')}?done={'confirmed' if confirmed else 'denied'}")
    except Refused as refused:
        return render(request, "device.html", {**context, "error": capital(str(refused))}, status=refused.code)
    asking = {"code": code, "spelt": device_codes.spelt(typed), "elsewhere": code.address != client_address(request)}
    return render(request, "device.html", {**context, **asking, "once": new_key()})


urlpatterns = [
    path("device/", confirm, name="device"),
    path("api/v1/device/code", authorize),
    path("api/v1/device/token", exchange),
]
