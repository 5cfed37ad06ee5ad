"""kube-scheduler's filters that look at other pods, at volumes and at claims, for a whole gang at once.

Those that look only at a node and the pod are in `layout` and `fleet`.
"""

from controllers.scheduling.filters import binding, devices, interpod, volumes
from controllers.scheduling.filters.rule import Context, Rule
from controllers.scheduling.reasons import ClaimProblem, Constraint, Filter

_FILTERS = (
    volumes.reach,
    binding.delayed,
    devices.allocated,
    volumes.single_use,
    interpod.exclusives,
    volumes.attach_limits,
    interpod.anti_affinity,
    interpod.affinity,
    interpod.spread,
)


def rules_for(context: Context) -> list[list[Rule]]:
    """For each role of the gang."""
    roles = range(len(context.gang.roles))
    if missing_claim(context):
        return [[Rule(Constraint(Filter.UNUSABLE_CLAIM), context.nowhere)] for _ in roles]
    return [[rule for each in _FILTERS for rule in each(context, number)] for number in roles]


def missing_claim(context: Context) -> ClaimProblem | None:
    """Why no node at all will do, until somebody mends a claim."""
    return volumes.problem(context) or devices.problem(context)
