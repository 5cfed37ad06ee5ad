"""The admin of users, their tokens, and the record of what they did."""

import json
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import format_html

from dashboard.access import rights_of, token_of
from dashboard.admin.cluster import ModelAdmin
from dashboard.models import Access, AuditEntry, Token

if TYPE_CHECKING:
    Inline = admin.StackedInline[Access, User]
    BaseUserAdmin = auth_admin.UserAdmin[User]
else:
    Inline, BaseUserAdmin = admin.StackedInline, auth_admin.UserAdmin


class AccessInline(Inline):
    model = Access
    can_delete = False


class UserAdmin(BaseUserAdmin):
    """For a superuser in a browser."""

    inlines = [AccessInline]
    fieldsets = [(None, {"fields": ["username", "password", "email", "is_active", "is_superuser"]})]
    list_display = ["username", "role", "namespaces", "is_active", "last_login"]
    list_filter = ["is_active", "access__role"]
    list_select_related = ["access"]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        # With a token that could make a user or set a password, revoking it would shut nobody out.
        return request.user.is_superuser and token_of(request) is None

    has_add_permission = has_change_permission = has_delete_permission = has_view_permission

    def role(self, user: User) -> str:
        return str(rights_of(user).role)

    def namespaces(self, user: User) -> str:
        return ", ".join(rights_of(user).namespaces)


class TokenAdmin(ModelAdmin):
    """Everyone makes and revokes their own tokens; a superuser can revoke anyone's."""

    list_display = ["name", "user", "created_at"]
    fields = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Token]:
        tokens = Token.objects.select_related("user")
        return tokens if request.user.is_superuser else tokens.filter(user__username=request.user.get_username())

    def has_module_permission(self, request: HttpRequest) -> bool:
        return True

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True

    has_delete_permission = has_view_permission

    def has_add_permission(self, request: HttpRequest) -> bool:
        return token_of(request) is None  # or a leaked token could outlive its revocation

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Any, form: object, change: bool) -> None:
        obj.user = request.user
        obj.secret = obj.issue()

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: object = None) -> HttpResponse:
        context = {**self.admin_site.each_context(request), "title": f"API token {obj.name}", "secret": obj.secret}
        return render(request, "admin/token.html", context)


class AuditAdmin(ModelAdmin):
    list_display = ["at", "who", "action", "target", "result", "reason"]
    list_filter = ["action", "result"]
    search_fields = ["who", "target", "reason"]
    fields = [
        "at",
        "who",
        "action",
        "target",
        "result",
        "reason",
        "message",
        "via",
        "cluster",
        "state_before",
        "state_after",
    ]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return rights_of(request.user).operates  # a job's spec can hold secrets

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_add_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    @admin.display(description="Before")
    def state_before(self, entry: AuditEntry) -> str:
        return _block(entry.before)

    @admin.display(description="After")
    def state_after(self, entry: AuditEntry) -> str:
        return _block(entry.after)


def _block(state: object) -> str:
    return "-" if state is None else format_html("<pre>{}</pre>", json.dumps(state, indent=2, ensure_ascii=False))
