"""A Machine's next step, from what its provider lists and the time."""

from enum import Enum, auto

from controllers.capacity.types import RETIRING, Machine, Stage
from controllers.kube.clock import parse_stamp
from controllers.kube.objects import Node
from controllers.providers.interface import Instance
from controllers.words import duration

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 600.0


class Step(Enum):
    WAIT = auto()
    CREATE = auto()
    ADOPT = auto()  # the provider has it, though no answer said so
    IDENTIFY = auto()  # the cloud's controller cannot find the node by its name, and it may not be Ready until it has
    WELCOME = auto()
    NEVER_JOINED = auto()
    LOST = auto()
    DRAIN = auto()
    REOPEN = auto()  # its drain was called off
    RETIRE = auto()  # its pool can spare it, and there is nothing left to drain
    TERMINATE = auto()
    FORGET = auto()


def pause(failures: int) -> float:
    return float(min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(failures - 1, 20)))


def next_step(machine: Machine, instance: Instance | None, node: Node | None, settle: float, now: float) -> Step:
    """For `settle` seconds after a create, a machine that is not listed may still exist."""
    status = machine.status
    absent = instance is None and (not status.asked_at or now >= parse_stamp(status.asked_at) + settle)
    if machine.metadata.deletion_timestamp:
        if absent or (instance is None and status.phase is Stage.DELETING and status.instance):
            return Step.FORGET
        if node and status.phase is not Stage.DELETING:
            return Step.DRAIN
        return Step.TERMINATE if instance else Step.WAIT
    if status.phase is Stage.DRAINING:
        return Step.DRAIN if node else Step.RETIRE
    if not status.instance:
        if instance:
            return Step.ADOPT
        return Step.WAIT if status.retry_at and now < parse_stamp(status.retry_at) else Step.CREATE
    if absent:  # a list can be wrong, and a node that is Ready has a machine
        return Step.WAIT if node and node.ready == "True" else Step.LOST
    if node and instance and instance.provider_id and not node.spec.provider_id:
        return Step.IDENTIFY
    if status.phase is Stage.RUNNING and node and RETIRING in node.spec.taints:
        return Step.REOPEN
    if status.phase is Stage.RUNNING:
        return Step.WAIT if node or instance is None else Step.LOST
    if node and node.ready == "True":
        return Step.WELCOME
    late = status.since and now >= parse_stamp(status.since) + machine.spec.join_timeout_seconds
    return Step.NEVER_JOINED if late else Step.WAIT


def awaited(machine: Machine, settle: float) -> str:
    """What a Machine waits for while its step is WAIT, where no refusal says so already."""
    if machine.metadata.deletion_timestamp:
        return f"waiting up to {duration(settle)} for {machine.spec.provider} to list a machine that it may have made"
    if machine.status.phase is Stage.JOINING:
        return f"waiting for its node to join, for up to {duration(machine.spec.join_timeout_seconds)}"
    return machine.status.message
