"""The admins of users, API tokens and the audit log."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth import forms as auth_forms
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.formats import localize
from django.utils.html import format_html

from controllers.actions.outcome import Refused
from controllers.util.words import capital
from dashboard.admin.cluster import ModelAdmin
from dashboard.admin.secrets import SecretAdmin
from dashboard.auth.access import rights_of, token_of
from dashboard.auth.account_changes import audit_user_changes, keep_a_superuser
from dashboard.core.audit import actor_of
from dashboard.models import Access, AuditEntry, Identity, Role, Token

if TYPE_CHECKING:
    Inline = admin.StackedInline[Access, User]
    BaseUserAdmin = auth_admin.UserAdmin[User]
    BaseUserForm = auth_forms.UserChangeForm[User]
else:
    Inline = admin.StackedInline
    BaseUserAdmin = auth_admin.UserAdmin
    BaseUserForm = auth_forms.UserChangeForm

R = TypeVar("R")


class AccessInline(Inline):
    model = Access
    can_delete = False


class RoleFilter(admin.SimpleListFilter):
    """Filters by the effective role, which a user with no Access row has too."""

    title = "role"
    parameter_name = "access__role__exact"
    ROLES = {
        Role.VIEWER.value: Q(is_superuser=False) & (Q(access=None) | Q(access__role=Role.VIEWER)),
        Role.SUBMITTER.value: Q(is_superuser=False, access__role=Role.SUBMITTER),
        Role.OPERATOR.value: Q(is_superuser=True) | Q(access__role=Role.OPERATOR),
        "superuser": Q(is_superuser=True),
    }

    def lookups(self, request: HttpRequest, model_admin: object) -> list[tuple[str, str]]:
        return [(role, capital(role)) for role in self.ROLES]

    def queryset(self, request: HttpRequest, queryset: QuerySet[User]) -> QuerySet[User]:
        role = self.value()
        return queryset.filter(self.ROLES.get(role, Q(pk=None))) if role else queryset


class UserForm(BaseUserForm):
    class Meta:
        help_texts = {
            "is_active": "Unticking it ends their sessions and deletes their tokens, for good.",
            "is_superuser": "Is an operator whatever the role below, and also manages users and their tokens.",
        }

    def clean(self) -> None:
        super().clean()
        if not (self.cleaned_data["is_superuser"] and self.cleaned_data["is_active"]):
            try:
                keep_a_superuser(User.objects.filter(pk=self.instance.pk))
            except Refused as refused:
                raise ValidationError(f"{capital(str(refused))}.") from None


class UserAdmin(BaseUserAdmin, ModelAdmin):
    """Only a superuser in a browser may use this admin."""

    form = UserForm
    inlines = [AccessInline]
    fieldsets = [(None, {"fields": ["username", "password", "email", "is_active", "is_superuser"]})]
    list_display = ["username", "role", "namespaces", "is_active", "last_login"]
    list_filter = ["is_active", RoleFilter]
    list_select_related = ["access"]

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        # With a token that could make a user or set a password, revoking it would shut nobody out.
        return request.user.is_superuser and token_of(request) is None

    has_add_permission = has_change_permission = has_delete_permission = has_view_permission

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        return lookup == RoleFilter.parameter_name or super().lookup_allowed(lookup, value, request)

    def role(self, user: User) -> str:
        return str(rights_of(user).role) + " (superuser)" * user.is_superuser

    def namespaces(self, user: User) -> str:
        return ", ".join(rights_of(user).namespaces)

    def save_model(self, request: HttpRequest, obj: User, form: object, change: bool) -> None:
        """Does nothing. `save_related` saves the user, so that a user and their role make one audit entry."""

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        user = form.instance
        with audit_user_changes(actor_of(request), User.objects.filter(Q(pk=user.pk) | Q(username=user.username))):
            user.save()
            super().save_related(request, form, formsets, change)
        for warning in _warnings(User.objects.get(pk=user.pk)):
            messages.warning(request, warning)

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        view = partial(super().user_change_password, request, id, form_url)
        user = self.get_object(request, id)
        return changing_password(request, user.username, view) if user else view()

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        self.delete_queryset(request, User.objects.filter(pk=obj.pk))

    @transaction.atomic
    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[User]) -> None:
        users = User.objects.filter(pk__in=[user.pk for user in queryset])
        keep_a_superuser(users)
        with audit_user_changes(actor_of(request), users):
            users.delete()

    def delete_view(self, request: HttpRequest, *args: Any, **given: Any) -> HttpResponse:
        return _reporting_refusal(request, partial(super().delete_view, request, *args, **given))

    def changelist_view(self, request: HttpRequest, *args: Any, **given: Any) -> HttpResponse:
        return _reporting_refusal(request, partial(super().changelist_view, request, *args, **given))


def _warnings(user: User) -> Iterator[str]:
    """Warnings about settings that were saved but will not do what they seem to."""
    access = Access.objects.filter(user=user).first()
    rights = rights_of(user)
    if access and access.granted and not rights.namespaces:
        may = "submit jobs in every namespace" if rights.operates else "not submit jobs"
        yield f"Namespaces count only for a submitter, so {user.username} may {may}."
    if user.is_active and Identity.objects.filter(user=user).exists():
        yield f"Single sign-on sets the role of {user.username} afresh at each login. Change their groups there."


def _reporting_refusal(request: HttpRequest, view: Callable[[], HttpResponse]) -> HttpResponse:
    try:
        return view()
    except Refused as refused:
        messages.error(request, f"Nobody was deleted: {refused}.")
        return redirect("admin:auth_user_changelist")


def changing_password(request: HttpRequest, name: str, view: Callable[[], R]) -> R:
    if request.method != "POST":
        return view()
    with transaction.atomic(), audit_user_changes(actor_of(request), User.objects.filter(username=name)):
        return view()


class TokenAdmin(SecretAdmin):
    """Everyone makes and revokes their own tokens; a superuser can revoke anyone's."""

    list_display = ["name", "user", "created_at", "expires"]
    fields = ["name"]

    @admin.display(ordering="expires_at")
    def expires(self, token: Token) -> str:
        if token.expires_at is None:
            return "Never"
        return f"{localize(token.expires_at)}{' (expired)' * token.expired}"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Token]:
        tokens = Token.objects.select_related("user")
        return tokens if request.user.is_superuser else tokens.filter(user__username=request.user.get_username())

    def has_view_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return True

    def save_model(self, request: HttpRequest, obj: Any, form: object, change: bool) -> None:
        obj.user = request.user
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: object = None) -> HttpResponse:
        return self.show_secret(request, obj, "admin/token.html", secret=obj.secret)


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
        return _as_html(entry.before)

    @admin.display(description="After")
    def state_after(self, entry: AuditEntry) -> str:
        return _as_html(entry.after)


def _as_html(state: object) -> str:
    return "-" if state is None else format_html("<pre>{}</pre>", json.dumps(state, indent=2, ensure_ascii=False))
