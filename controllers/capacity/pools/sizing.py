"""Decides how a pool reaches its size, and says what prevents that. The controller and the previews both use it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from controllers.api.gpureservation import reserved_for
from controllers.api.machinepool import Machine, MachinePhase, MachinePool
from controllers.api.provider import ProviderHealth, ProviderObject
from controllers.api.retirement import is_leaving
from controllers.capacity.drivers import driver_class
from controllers.nodes.inventory.usage import NodeUsage
from controllers.providers.interface import MachineProvider, Unavailable
from controllers.util.words import count, some

_FURTHEST_FROM_RUNNING = {MachinePhase.REFUSED: 0, MachinePhase.ORDERED: 1, MachinePhase.JOINING: 2}


class ResizePlan(NamedTuple):
    cancelled: list[Machine]  # they have not joined, and are deleted at once
    drained: list[Machine]  # they are deleted only once they are empty, so that the pool can still take them back
    kept: list[Machine]  # their drains end
    lacking: int


def resize(pool: MachinePool, machines: Sequence[Machine], usage: Callable[[str], NodeUsage | None]) -> ResizePlan:
    """The changes that bring a pool to its size.

    The first machines to go are those furthest from Running, then those whose nodes hold least, then the newest.
    A machine whose GPUs are reserved stays, and the pool is too large meanwhile.
    """

    def load(machine: Machine) -> int:
        found = usage(machine.name)
        return sum(each.units for each in found.holders) if found else 0

    def is_reserved(machine: Machine) -> bool:
        found = usage(machine.name)
        return bool(found and reserved_for(found.node))

    def least_needed_first(some_machines: list[Machine]) -> list[Machine]:
        newest = sorted(some_machines, key=lambda each: (each.metadata.creation_timestamp or "", each.name))[::-1]
        return sorted(newest, key=lambda each: (_FURTHEST_FROM_RUNNING.get(each.status.phase, 3), load(each)))

    present = [each for each in machines if not each.metadata.deletion_timestamp]
    corrected = [each for each in present if _is_outdated(each, pool)]
    draining = [each for each in present if each.status.phase is MachinePhase.DRAINING]
    staying = [
        each for each in present if each.status.phase is not MachinePhase.DRAINING and not _is_outdated(each, pool)
    ]
    lacking = (0 if is_leaving(pool) else pool.spec.replicas) - len(staying)
    surplus = least_needed_first([each for each in staying if not is_reserved(each)])[:-lacking] if lacking < 0 else []
    kept = least_needed_first(draining)[-lacking:] if lacking > 0 else []
    return ResizePlan(
        [*corrected, *(each for each in surplus if each.status.phase is not MachinePhase.RUNNING)],
        [each for each in surplus if each.status.phase is MachinePhase.RUNNING],
        kept,
        max(0, lacking - len(kept)),
    )


def unusable_reason(name: str, provider: ProviderObject | None) -> str:
    """Why this provider's pools can neither create a machine nor delete one. Empty if they can."""
    if provider is None:
        return f"there is no provider {name}"
    try:
        if not issubclass(driver_class(provider.spec.driver), MachineProvider):
            return f"the provider {name} runs pods, and has no machines"
    except Unavailable as error:
        return f"{name} is unknown: {error}"
    return f"{name} is unknown: {provider.status.message}" if provider.status.health is ProviderHealth.UNKNOWN else ""


def closed_reason(name: str, provider: ProviderObject | None) -> str:
    """Why no machine may be created at a provider that otherwise works. Empty if one may."""
    if provider is None or is_leaving(provider):
        return f"the provider {name} is being deleted"
    return f"the provider {name} is suspended" if provider.spec.suspended else ""


def pool_message(
    pool: MachinePool, machines: Sequence[Machine], closed_because: str, reserved: Sequence[str] = ()
) -> str:
    """The status message that says what holds up a pool whose provider works. `reserved` names such machines."""
    if is_leaving(pool) and machines:
        cause = next((f": {each.status.message}" for each in machines if each.status.message), "")
        cause = f": the GPUs of {some(reserved)} are reserved" if reserved else cause
        return f"it is deleted once its {count(len(machines), 'machine')} can go{cause}"
    unmade = sum(not (each.status.instance or each.metadata.deletion_timestamp) for each in machines)
    if closed_because and (lacking := unmade + resize(pool, machines, lambda _: None).lacking):
        return f"it lacks {count(lacking, 'machine')}, and orders none while {closed_because}"
    running = sum(
        each.status.phase is MachinePhase.RUNNING and not each.metadata.deletion_timestamp for each in machines
    )
    if reserved and running > pool.spec.replicas:
        return f"it stays larger than its size while the GPUs of {some(reserved)} are reserved"
    refused = next((each.status.message for each in machines if each.status.phase is MachinePhase.REFUSED), "")
    joins = pool.status.failed_joins
    return refused or (f"{count(joins, 'machine')} in a row never joined" if joins else "")


def deletion_blockers(machines: Sequence[Machine], pods: int) -> str:
    """What must go before a provider can be deleted, and how to remove it. Empty if there is nothing."""
    pools = sorted({each.spec.pool for each in machines})
    those = f"{'that pool' if len(pools) == 1 else 'those pools'}"
    parts = [
        f"its {count(len(machines), 'machine')} in {some(pools)} to go; delete or empty {those}" * bool(machines),
        f"its {count(pods, 'pod')} to end or to be deleted" * bool(pods),
    ]
    return ", and for ".join(filter(None, parts))


def _is_outdated(machine: Machine, pool: MachinePool) -> bool:
    """Whether the provider refused this machine, and its pool's options have been corrected since."""
    return machine.status.phase is MachinePhase.REFUSED and machine.spec.options != pool.spec.options
