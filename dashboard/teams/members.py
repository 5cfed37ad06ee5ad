"""A team's members are the submitters who are granted its namespace."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from django.contrib.auth.models import User
from django.db import transaction

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, SubjectSentence, note
from controllers.util.problem import Problem
from controllers.util.words import capital, some
from dashboard.auth.access import rights_of
from dashboard.auth.account_changes import audit_user_changes
from dashboard.core.audit import Actor, storable
from dashboard.models import Access, Identity, Role

MOST_MEMBERS = 500  # that one request may name
_GRANTS_LENGTH = Access._meta.get_field("namespaces").max_length or 0


def members_by_namespace() -> dict[str, list[str]]:
    members: dict[str, list[str]] = {}
    submitters = Access.objects.filter(role=Role.SUBMITTER, user__is_superuser=False, user__is_active=True)
    for access in submitters.select_related("user").order_by("user__username"):
        for namespace in dict.fromkeys(access.granted):
            members.setdefault(namespace, []).append(access.user.username)
    return members


def plan_members(actor: Actor, namespace: str, wanted: Collection[str], *, only: bool) -> ActionPlan:
    """Grant the namespace to these users. With `only`, also take it from all others."""
    before = members_by_namespace().get(namespace, [])
    named = _find_users(wanted)
    operators = [user.username for user in named if rights_of(user).operates]
    joining = [user for user in named if not rights_of(user).submits_in(namespace)]
    leaving = list(User.objects.filter(username__in=[name for name in before if only and name not in wanted]))
    for user in joining:
        if len(",".join(_grants(user, namespace, member=True))) > _GRANTS_LENGTH:
            raise Refused([Problem("members", f"{user.username} has been granted too many namespaces already")])
    changed = User.objects.filter(pk__in=[user.pk for user in (*joining, *leaving)])
    overruled = sorted(Identity.objects.filter(user__in=changed).values_list("user__username", flat=True))
    warnings = [f"single sign-on sets the role of {some(overruled)} afresh at each login, so change their groups there"]
    warnings *= bool(overruled)

    def compute_effects() -> Iterator[Effect]:
        grant = SubjectSentence("Lets ", f" run jobs and read their logs in {namespace}.")
        yield from (Effect("grant", user.username, grant) for user in joining)
        revoke = SubjectSentence(f"Takes {namespace} from ", ". Their jobs keep running.")
        yield from (Effect("revoke", user.username, revoke) for user in leaving)
        if viewers := [user.username for user in leaving if not _grants(user, namespace, member=False)]:
            yield note(f"That leaves {some(viewers)} with the role of a viewer.")
        if operators:
            yield note(f"Operators run jobs in every namespace, and are not listed as members: {some(operators)}.")
        yield from (note(f"{capital(each)}.") for each in warnings)

    @transaction.atomic
    def act(_reason: str, _by: str) -> ActionOutcome:
        # Read again under a lock, so that a grant or a role that was given meanwhile is kept.
        users = list(changed.order_by("pk").select_for_update())
        with audit_user_changes(actor, changed):
            for user in (each for each in users if not rights_of(each).operates):
                grants = _grants(user, namespace, member=user in joining)
                role = Role.SUBMITTER if grants else Role.VIEWER
                Access.objects.update_or_create(user=user, defaults={"role": role, "namespaces": ",".join(grants)})
        after = members_by_namespace().get(namespace, [])
        message = f"the team {namespace} has {some(after, 5) or 'no members'}"
        return ActionOutcome(namespace, message, {"members": before}, {"members": after}, tuple(warnings))

    return ActionPlan(compute_effects, act)


def _grants(user: User, namespace: str, *, member: bool) -> list[str]:
    """Namespaces that were left over in a viewer's row count for nothing, and must not come back with a new role."""
    others = [each for each in rights_of(user).namespaces if each != namespace]
    return [*others, namespace] if member else others


def _find_users(usernames: Collection[str]) -> list[User]:
    if len(usernames) > MOST_MEMBERS:
        raise Refused([Problem("members", f"must be at most {MOST_MEMBERS} users")])
    active = User.objects.filter(is_active=True).order_by("username")
    found = list(active.filter(username__in=storable(list(usernames))).select_related("access"))
    if missing := sorted({*usernames} - {user.username for user in found}):
        known = list(active.values_list("username", flat=True))
        raise Refused([_no_such_user(storable(name[:150]), known) for name in missing[:10]])
    return found


def _no_such_user(name: str, known: list[str]) -> Problem:
    like = get_close_matches(name.lower(), known, 1)
    return Problem("members", f"there is no active user {name}" + (f", but there is {like[0]}" if like else ""))
