"""The one path that the console's actions take, from the admin and from the JSON API alike.

It checks the caller's role and that the cluster is ours, makes the action's plan, and then previews the plan or carries
it out with an audit entry. `controllers.actions` makes the plans. Each feature declares its actions in its own
`actions.py`, where `ACTIONS` lists those that need only a target, by the names that /api/v1/previews/ takes.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from controllers.actions import objects
from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, Preview, carry_out, refusal
from controllers.api.installation import Ownership, read_ownership
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, KubeError
from controllers.util.problem import Problem
from dashboard.auth.access import rights_of
from dashboard.core import connections
from dashboard.core.audit import audited
from dashboard.core.node_observations import node_observations
from dashboard.core.schemas import ConfirmationBody
from dashboard.core.worker_calls import NO_ANSWER
from dashboard.models import AuditEntry

ONLY_WATCHED = "another gpucloud installation manages this cluster, so this console only watches it"

PermissionCheck = Callable[[HttpRequest, str], None]  # raises Refused unless the caller may act on that target
ObjectEffects = Callable[[Client, ActionOutcome], Iterable[Effect]]  # is given the outcome of the change's dry run


@dataclass(frozen=True)
class ConsoleAction:
    name: str  # as the audit log shows it
    permit: PermissionCheck
    plan: Callable[[ActionContext, str], ActionPlan]
    public: bool = False  # whether a viewer may preview it, which is so if the preview needs no dry run
    # Unless it is public, the most targets of one bulk action, and the words that say so.
    most_at_once: int = 20
    too_many: str = "drain at most {} nodes at once"


@dataclass(frozen=True)
class BulkPlan:
    """One action on many targets. A target that was shown as refused has a plan that only refuses it."""

    plans: Mapping[str, ActionPlan]
    preview: Preview


def require_operator(to: str) -> PermissionCheck:
    def permit(request: HttpRequest, _target: str) -> None:
        if not rights_of(request.user).operates:
            raise Refused(f"only an operator may {to}", 403)

    return permit


def require_namespace(request: HttpRequest, namespace: str, field: str = "") -> None:
    if not rights_of(request.user).submits_in(namespace):
        raise Refused([Problem(field, f"you have not been granted the namespace {namespace}")], 403)


def object_change_action(change: objects.ObjectChange, effects: ObjectEffects) -> ConsoleAction:
    """The action that creates, edits or deletes a custom resource such as a queue."""
    name = f"{change.verb} {change.kind.noun}"
    permit = require_operator(f"{name}s")
    return ConsoleAction(name, permit, lambda context, _: objects.plan(context.client, change, effects))


def act(
    request: HttpRequest,
    action: ConsoleAction,
    target: str,
    reason: str,
    digest: str = "",
    made: ActionPlan | None = None,
) -> ActionOutcome:
    """Carry an action out, and audit it.

    Raises EffectsChanged if its effects are not those of `digest`, or those of the plan that was already `made` for
    this request.
    """

    def work(entry: AuditEntry) -> ActionOutcome:
        with kube_client() as client:
            entry.cluster = client.connection.credentials.server
            action.permit(request, target)
            require_ownership(client)
            agreed = made.preview.digest if made else digest
            username = request.user.get_username()
            return carry_out(lambda: action.plan(_context(client), target), reason, username, agreed, made)

    return audited(request, action.name, target, reason, work)


def act_for_api(request: HttpRequest, action: ConsoleAction, target: str, body: ConfirmationBody) -> dict[str, Any]:
    """`act` with the reason and the digest of a request's body. It returns the fields of an `ActionResponse`."""
    return asdict(act(request, action, target, body.reason, body.digest))


def plan(request: HttpRequest, action: ConsoleAction, target: str) -> ActionPlan:
    """The action's plan, with its effects worked out. It is refused whenever the action would be."""
    action.permit(request, target)
    with kube_client() as client:
        require_ownership(client)
        return _plan_with_effects(action, _context(client), target)


def preview(request: HttpRequest, action: ConsoleAction, target: str) -> Preview:
    """The action's effects. Anyone may preview a public action, and is shown a refusal as one of its effects."""
    if not action.public:
        return plan(request, action, target).preview
    try:
        return _bulk_plan({target: action}, lambda _action, _target: None).preview
    except Refused as refused:  # these previews have an answer even while the API server is away
        return refusal(target, refused).preview


def plan_many(request: HttpRequest, by_target: Mapping[str, ConsoleAction]) -> BulkPlan:
    costly = [action for action in by_target.values() if not action.public]
    if costly and len(costly) > (most := costly[0].most_at_once):
        raise Refused(f"{costly[0].too_many.format(most)}, so that each can be previewed")
    return _bulk_plan(by_target, lambda action, target: action.permit(request, target))


@contextmanager
def kube_client() -> Iterator[Client]:
    """A Kubernetes client whose failures come out as refusals."""
    try:
        yield connections.kube()
    except ApiError as error:
        if error.code == 401 or error.code >= 500:
            raise Refused(str(error), NO_ANSWER) from error
        raise Refused(f"the API server refused: {error}", error.code) from error
    except KubeError as error:
        raise Refused(str(error), NO_ANSWER) from error


def _bulk_plan(by_target: Mapping[str, ConsoleAction], permit: Callable[[ConsoleAction, str], None]) -> BulkPlan:
    plans: dict[str, ActionPlan] = {}
    with kube_client() as client:
        context = _context(client, tuple(by_target))
        is_foreign = _is_foreign(client)
        for target, action in by_target.items():
            try:
                permit(action, target)
                if is_foreign:
                    raise Refused(ONLY_WATCHED, 409)
                plans[target] = _plan_with_effects(action, context, target)
            except Refused as refused:
                plans[target] = refusal(target, refused)
    return BulkPlan(plans, Preview(tuple(effect for each in plans.values() for effect in each.preview.effects)))


def _plan_with_effects(action: ConsoleAction, context: ActionContext, target: str) -> ActionPlan:
    made = action.plan(context, target)
    _ = made.preview  # work it out now, while the client's failures still come out as refusals
    return made


def _context(client: Client, targets: tuple[str, ...] = ()) -> ActionContext:
    return ActionContext(client, node_observations(), targets)


def _is_foreign(client: Client) -> bool:
    return read_ownership(client, settings.INSTALLATION_ID) is Ownership.FOREIGN


def require_ownership(client: Client) -> None:
    if _is_foreign(client):
        raise Refused(ONLY_WATCHED, 409)
