"""DynamicResources, for the ResourceClaims that a pod names."""

from collections.abc import Iterator

from controllers.inventory.dra import ResourceClaim
from controllers.scheduling.filters.rule import Context, Rule, anywhere_in
from controllers.scheduling.model import PodInfo
from controllers.scheduling.reasons import Constraint, Filter, NoResourceClaim


def problem(context: Context) -> NoResourceClaim | None:
    for role in context.gang.roles:
        for name, claim in _claims(context, role.pod).items():
            if claim is None or claim.metadata.deletion_timestamp:
                return NoResourceClaim("ResourceClaim", role.pod.namespace, name, deleting=claim is not None)
    return None


def allocated(context: Context, role: int) -> Iterator[Rule]:
    for claim in filter(None, _claims(context, context.pod(role)).values()):
        if terms := claim.status.allocation.node_selector.node_selector_terms:
            yield Rule(
                Constraint(Filter.DEVICE_REACH, (claim.name,)), anywhere_in(context.layout.labels.matching(terms))
            )


def _claims(context: Context, pod: PodInfo) -> dict[str, ResourceClaim | None]:
    known = context.resource_claims
    names = pod.constraints.resource_claims
    return {} if known is None else {name: known.get(f"{pod.namespace}/{name}") for name in names}
