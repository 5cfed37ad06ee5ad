"""The one place where the reasons for waiting and the remedies become sentences."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from controllers.api.gpujob import GpuSharing
from controllers.api.workload import Blocker
from controllers.jobs.time_limits import too_long
from controllers.scheduling.core import reasons as r
from controllers.scheduling.core.layout import is_in_bytes
from controllers.scheduling.core.model import DEVICE, GPU
from controllers.scheduling.explain import remedies as m
from controllers.util.cards import figure, in_gpus
from controllers.util.times import time_in_words
from controllers.util.units import seconds_as_text
from controllers.util.words import count, job_name, some

_NOUNS = {
    "": "GPU",
    GpuSharing.EXCLUSIVE: "whole GPU",
    GpuSharing.SHARE: "share",
    GpuSharing.SLICE: "slice",
    DEVICE: "device",
}
_AWAITED = {Blocker.NODES: "for room on the nodes, in", Blocker.QUEUE: "for room within the limit of"}
_RESOURCES = {"cpu": "CPU", "pods": "pod slots"}
# For each filter: the name of the constraint, and the words for a node that it rules out.
_FILTERS = {
    r.Filter.EXCLUSIVE: ("its {}", "in use by another pod with the {}"),
    r.Filter.ANTI_AFFINITY: ("its pod anti-affinity on {}", "ruled out by {name}"),
    r.Filter.OTHERS_ANTI_AFFINITY: ("another pod's anti-affinity on {}", "ruled out by {name}"),
    r.Filter.AFFINITY: ("its pod affinity on {}", "ruled out by {name}"),
    r.Filter.SPREAD: ("its topology spread over {}", "ruled out by {name}"),
    r.Filter.MIN_DOMAINS: (
        "its spread's minDomains, which allows a pinned pod maxSkew to a node",
        "ruled out by {name}",
    ),
    r.Filter.VOLUME_REACH: ("the volume of the claim {}", "out of reach of {name}"),
    r.Filter.VOLUME_SUPPLY: ("the volumes to be had for {}", "without a volume for {}"),
    r.Filter.SINGLE_USE: ("the ReadWriteOncePod claim {}", "ruled out by {name}"),
    r.Filter.ATTACH_LIMIT: ("the limit on attached {} volumes", "at {name}"),
    r.Filter.DEVICE_REACH: ("the devices of the ResourceClaim {}", "out of reach of {name}"),
    r.Filter.UNUSABLE_CLAIM: ("a claim that cannot be used", "ruled out by {name}"),
}
_UNFIT = {r.Unfit.AVOIDED: "passed over after refusing a worker", r.Unfit.DIVIDED: "offering parts of GPUs"}
_CLAIM_FAULTS = {
    r.ClaimFault.MISSING: "does not exist in the namespace {0.namespace}",
    r.ClaimFault.DELETING: "is being deleted",
    r.ClaimFault.LOST: "has lost its volume {0.named}",
    r.ClaimFault.SINGLE_USE: "is ReadWriteOncePod, and {0.workers:,} workers would use it",
    r.ClaimFault.NO_CLASS: "is not bound, and there is no storage class {0.named}",
    r.ClaimFault.UNBOUND: "is not bound to a volume yet",
}
_ADVICE = {
    m.UntriedRemedy.OTHER_QUEUE: "name another queue, or have an operator create this one",
    m.UntriedRemedy.SUIT_QUEUE: "change the job, name another queue, or have an operator change this one",
    m.UntriedRemedy.STOP_FOREIGN: "have the team's pods that gpucloud did not schedule stopped",
    m.UntriedRemedy.MEND_VOLUME: "create or mend that claim, or name another",
    m.UntriedRemedy.CREATE_CLAIM: "create that claim, or name another",
    m.UntriedRemedy.OTHER_CLASS: "name another device class, or have an operator create this one",
    m.UntriedRemedy.ALLOW_DRA: "leave deviceClass out, or have an operator give gpucloud access to DRA",
    m.UntriedRemedy.OTHER_NODES: "ask for a kind of node that the cluster has",
    m.UntriedRemedy.ADD_NODES: "add nodes that can hold it",
    m.UntriedRemedy.OFFER_SHARES: "have an operator share a node's GPUs by time-slicing or MPS",
    m.UntriedRemedy.OFFER_SLICES: "have an operator divide a node's GPUs into MIG slices that hold it",
    m.UntriedRemedy.OFFER_DEVICES: (
        "have an operator run NVIDIA's DRA driver, and not the device plugin, on a node that suits it"
    ),
    m.UntriedRemedy.AWAIT_PLANNED: "wait until that is over",
    m.UntriedRemedy.MEND_START: (
        "mend what has kept it from starting after it evicted others, since it may not preempt until then"
    ),
}


def reason_message(why: r.PendingReason) -> str:
    if isinstance(why, r.NeverFits):
        if why.divided:  # it could fit, then
            return f"{_never(why)}; {_divided(why.divided)}"
        return "can never fit: " * isinstance(why, r.TooLarge) + _never(why)
    if isinstance(why, r.QueueRefusal):
        return _refusal(why)
    if isinstance(why, r.ClaimProblem | r.Paused):
        return _missing(why)
    match why:
        case r.NoRoom():
            return _no_room(why)
        case r.Planned(need, obstacles, own):
            causes = [*map(_planned, obstacles), *map(_own_booking, filter(None, [own]))]
            return f"needs {_needs(need)}, and there is room, but {'; '.join(causes)}"
        case r.RoomHeld(holders, since):
            return f"the room that it would take is held for {_holders(holders, since)}"
        case r.LimitHeld(limit, holders, since):
            return f"what is left of the queue's limit of {limit:,} is held for {_holders(holders, since)}"
        case r.OverLimit(queue, gpus, used, limit, shared, foreign):
            whose = "this site's share" if shared else "its limit"
            outside = f", {figure(foreign)} of them through other schedulers" if foreign else ""
            return f"needs {in_gpus(gpus)}; the queue {queue} holds {figure(used)} of {whose} of {limit:,}{outside}"
        case r.Releasing(where):
            return f"waiting for pods on {where} to stop"
        case r.AwaitsCheckpoint(victims):
            whose = "its" if len(victims) == 1 else "their"
            return f"waiting for {_works(victims)} to give way at {whose} next checkpoint"
        case r.OneDomain(where):
            return f"could start spread, and waits a little longer for all of it to fit on {where}"
    assert_never(why)


def turn_message(queue: str, blocker: Blocker) -> str:
    """For a workload far back in line. It has no number that a start would change."""
    return f"it waits {_AWAITED.get(blocker, 'its turn in')} the queue {queue}"


def remedy_message(remedies: Iterable[m.Remedy], lasting: bool = False) -> str:
    """With `lasting`, the words stay true as time passes, so that a status which has them need not be written again."""
    return "; or ".join(
        _ending_by(each) if lasting and isinstance(each, m.TimeLimit) else _remedy(each) for each in remedies
    )


def _ending_by(limit: m.TimeLimit) -> str:
    verb = "shorten its time limit so that it" if limit.begun else "give it a time limit that"
    return f"{verb} ends by {time_in_words(limit.ends_by)}"


def _no_room(why: r.NoRoom) -> str:
    need = why.need
    usable = why.fitting * (why.need.gpus or 1)
    head = f"needs {_needs(need)}" + ("," if why.domain is None else f" in one domain; {why.domain} has")
    if why.fitting >= need.workers:
        head += f" {why.free if need.gpus else usable:,} free, but {_no_arrangement(why.coupled)}"
    elif need.gpus and why.free > usable:
        head += f" {why.free:,} free but {f'only {usable:,}' if usable else 'none'} usable"
    else:
        head += f" {usable:,} free"
    causes = [
        head,
        f"they are fragmented over {count(why.scattered, 'node')}" if why.scattered else "",
        _divided(why.divided) if why.divided else "",
        *map(_obstacle, why.obstacles),
        _foreign(why.foreign, need) if why.foreign else "",
        f"room on {why.held_on} is being held for it" if why.held_on else "",
        *map(_planned, why.planned),
        _own_booking(why.own) if why.own else "",
    ]
    return "; ".join(filter(None, causes))


def _planned(obstacle: r.PlannedObstacle) -> str:
    if isinstance(obstacle, r.BookedGpus):
        held = (
            f"the reservation {obstacle.reservation} holds {count(obstacle.gpus, 'GPU')} for the queue {obstacle.queue}"
        )
        until = time_in_words(obstacle.end)
        if obstacle.active:
            return f"{held} until {until}, and lends only to work that may be preempted"
        who = (
            "has work waiting for it"
            if obstacle.claimed
            else "admits only work that will end by then or may be preempted"
        )
        return f"{held} from {time_in_words(obstacle.start)} to {until}, and {who}"
    nodes = some(obstacle.nodes, 2)
    back = f" until about {time_in_words(obstacle.back)}" if obstacle.back else ""
    out = time_in_words(obstacle.at)
    does = {
        r.Upkeep.CLOSING: f"takes {nodes} from {out}{back}, and admits only work that will end in time",
        r.Upkeep.OUT: f"has {nodes}{back}",
        r.Upkeep.NEXT: f"is about to take {nodes}{back}",
        r.Upkeep.BARRED: f"has stopped it once, and keeps it off {nodes}{back}",
    }
    return f"the maintenance {obstacle.maintenance} {does[obstacle.stage]}"


def _own_booking(own: r.OwnBooking) -> str:
    called = f"its queue's reservation {own.reservation} of {count(own.gpus, 'GPU')}"
    short = f", and is short of {own.short:,}" * bool(own.short)
    if own.used is None:
        return f"{called} starts at {time_in_words(own.start)}{short}"
    return f"{called} lasts until {time_in_words(own.end)}, with {own.used:,} in use{short}"


def _obstacle(obstacle: r.NodeObstacle, have: str = "free") -> str:
    nodes = f"{some(obstacle.nodes, 2)} {'is' if len(obstacle.nodes) == 1 else 'are'}"
    match obstacle:
        case r.ResourceShortage(_, resource, need, most):
            wanted, had = _compared(resource, need, most)
            had = f"{had} {have}" if len(obstacle.nodes) == 1 or not most else f"at most {had} {have} on each"
            return f"{nodes} short of {_RESOURCES.get(resource, resource)} ({had}, and a worker needs {wanted})"
        case r.LimitedNodes(_, constraint):
            return f"{nodes} limited by {_constraints([constraint])}"
        case r.ExcludedNodes():
            return f"{nodes} {_exclusion(obstacle.bar)}"
    assert_never(obstacle)


def _exclusion(bar: r.Exclusion) -> str:
    match bar:
        case r.Tainted(key):
            return f"tainted {key}"
        case r.InUse(claim, workload, node):
            return f"of no use while {job_name(workload) or f'a pod on {node}'} has the ReadWriteOncePod claim {claim}"
        case r.Constraint():
            return _FILTERS[bar.filter][1].format(_subjects(bar), name=_constraints([bar]))
        case r.Unfit():
            return _UNFIT[bar]
    return bar


def _constraints(constraints: Sequence[r.Constraint]) -> str:
    return some([_FILTERS[each.filter][0].format(_subjects(each)) for each in constraints])


def _subjects(constraint: r.Constraint) -> str:
    if constraint.filter is r.Filter.VOLUME_SUPPLY:
        return some([f"the claim {name}" if name else "an ephemeral claim" for name in constraint.subjects])
    return some(constraint.subjects)


def _no_arrangement(coupled: Sequence[r.Constraint]) -> str:
    if coupled:
        return f"no way to place its pods suits {_constraints(coupled)}"
    return "no room for its other pods beside them"


def _divided(idle: r.DividedGpus) -> str:
    verb = "is" if idle.cards == 1 else "are"
    parts = " and ".join(f"{kind}s" for kind in idle.kinds)
    return f"{count(idle.cards, 'idle GPU')} on {some(idle.nodes, 2)} {verb} fragmented into {parts}"


def _foreign(held: r.ForeignGpus, need: r.GpuRequest) -> str:
    gpus = f"{_units(need, held.gpus)} on {some(held.nodes, 2)} {'is' if held.gpus == 1 else 'are'}"
    return f"{gpus} held by {some(held.pods, 2)}, which gpucloud did not schedule"


def _holders(holders: Sequence[str], since: float) -> str:
    return _works(holders) + f", which has waited since {time_in_words(since // 60 * 60)}" * (len(holders) == 1)


def _never(why: r.NeverFits) -> str:
    return _too_large(why) if isinstance(why, r.TooLarge) else _no_such_node(why)


def _too_large(why: r.TooLarge) -> str:
    match why:
        case r.WorkerTooLarge(need, resource, amount, most):
            wanted, had = _compared(resource, amount, most, need)
            return f"a worker needs {wanted}, and no node has more than {had}"
        case r.NoNodeHasAll(need, request):
            return f"no one node has {some([_amount(name, units, need) for name, units in request], 5)}"
        case r.TooFewNodes(need, fitting, one_domain, given, short):
            scope = " in one domain, and the largest has" if one_domain else ", and the nodes that suit it have"
            head = f"needs {_needs(need)}{scope} room for {fitting * (need.gpus or 1):,}"
            head += f", given {_constraints(given)}" * bool(given)
            return "; ".join([head, *(_obstacle(each, "allocatable") for each in short)])
        case r.TooFewGpus(gpus, most):
            return f"needs {count(gpus, 'GPU')}, and the nodes that suit it have {most:,}"
        case r.NoArrangement(coupled):
            return _no_arrangement(coupled)
    assert_never(why)


def _no_such_node(why: r.NoSuchNode) -> str:
    match why:
        case r.NoNodes():
            return "there is no node"
        case r.NoSuchModel(model):
            return f"no node has a GPU of the model {model}"
        case r.GpusTooSmall(memory, most, True):
            return f"needs a slice of {_size(memory)}, and the largest that a node offers has {_size(most)}"
        case r.GpusTooSmall(memory, most):
            unknown = "no node's labels say how much memory its GPUs have"
            return (
                f"needs GPUs of {_size(memory)}, and {f'the most that one has is {_size(most)}' if most else unknown}"
            )
        case r.NotOffered():
            return _not_offered(why)
        case r.NoNodeMatches(labels, affinity, model, memory, need):
            traits = [
                f"the label {' with '.join(labels)}" if labels else "",
                "what its node affinity asks for" if affinity else "",
                f"the GPU model {model}" if model else "",
                f"{_NOUNS[need.kind]}s" + f" of {need.name}" * bool(need.name) if need.kind else "",
                f"GPUs of {_size(memory)}" if memory else "",
            ]
            return f"no node has {some(list(filter(None, traits)), 4)}"
        case r.RuledOut(given):
            return f"no node that is large enough suits {_constraints(given)}"
    assert_never(why)


def _not_offered(why: r.NotOffered) -> str:
    def having(nodes: r.Nodes, what: str) -> str:
        return f"; {some(nodes, 2)} {'has' if len(nodes) == 1 else 'have'} {what}" if nodes else ""

    what: dict[str, str] = {
        DEVICE: f"an NVIDIA GPU of the class {why.name}",
        GpuSharing.EXCLUSIVE: "whole GPUs",
        GpuSharing.SHARE: "shares of a GPU",
        GpuSharing.SLICE: "MIG slices",
    }
    unsure = having(why.unsure, "GPUs that are not known to be physical cards")
    return f"no node offers {what[why.kind]}{unsure}{having(why.contested, 'both DRA and the device plugin')}"


def _refusal(why: r.QueueRefusal) -> str:
    match why:
        case r.NoSuchQueue(queue):
            return f"there is no queue {queue}"
        case r.NamespaceNotAllowed(queue, namespace, allowed):
            users = f"is for {some(allowed)}" if allowed else "is closed"
            return f"the namespace {namespace} may not use the queue {queue}, which {users}"
        case r.PriorityNotAllowed(queue, priority, highest):
            return f"priority {priority} is above the queue {queue}'s highest, {highest}"
        case r.TolerationNotAllowed(queue, key):
            return f"the queue {queue} does not allow tolerating {key or 'every taint'}"
        case r.TimeLimitNotAllowed(queue, seconds, longest):
            return too_long(queue, seconds, longest)
        case r.QueueTooSmall(queue, gpus, limit):
            return f"can never fit: needs {in_gpus(gpus)}, and the queue {queue} is limited to {limit:,}"
    assert_never(why)


def _missing(why: r.ClaimProblem | r.Paused) -> str:
    match why:
        case r.NoVolume():
            return f"the PersistentVolumeClaim {why.claim} {_CLAIM_FAULTS[why.fault].format(why)}"
        case r.NoResourceClaim():
            fault = r.ClaimFault.DELETING if why.deleting else r.ClaimFault.MISSING
            return f"the {why.kind} {why.claim} {_CLAIM_FAULTS[fault].format(why)}"
        case r.NoSuchClass(name):
            return f"there is no device class {name}"
        case r.StorageUnknown(said) | r.NoDevices(said) | r.Incomplete(said):
            return said
        case r.BackingOff(_, failure):
            return f"will try again: {failure}"
    assert_never(why)


def _remedy(remedy: m.Remedy) -> str:
    if isinstance(remedy, m.SpecEdit):
        return _edit(remedy)
    if isinstance(remedy, m.ClusterChange):
        return _change(remedy)
    match remedy:
        case m.MakeWhole(nodes):
            return f"have an operator make the GPUs of {some(nodes)} whole again"
        case m.AwaitTurn():
            return "wait for the work that runs or is ahead of it"
        case m.ThenWait(step):
            return f"{_remedy(step)}, and then wait for room"
        case m.FixResourceQuota(r.QuotaRefusal(namespace, quota, unspecified)):
            called = f"the ResourceQuota {quota} of the namespace {namespace}"
            if unspecified:
                return f"give its pods {some(unspecified, 6)}, as {called} demands"
            return f"free some of {called}; or have it raised"
        case m.UntriedRemedy():
            return _ADVICE[remedy]
    assert_never(remedy)


def _edit(edit: m.SpecEdit) -> str:
    match edit:
        case m.TimeLimit(seconds, True):
            return f"shorten its time limit so that at most {seconds_as_text(seconds)} of it is left"
        case m.TimeLimit(seconds):
            return f"give it a time limit of at most {seconds_as_text(seconds)}"
        case m.AllowSpread():
            return "let it spread over domains"
        case m.FewerWorkers(workers):
            return f"ask for {count(workers, 'worker')}"
        case m.SmallerWorkers(need):
            return f"ask for {count(need.workers, 'worker')} of {_units(need, need.gpus)}"
        case m.AskLess(amounts):
            return f"ask for at most {some([_amount(*each) for each in amounts], 5)} a worker"
        case m.RaisePriority(priority, victims):
            whom = "lower ones" if victims is None else _works(victims)
            return f"raise its priority to {priority}" + f" and preempt {whom}" * bool(whom)
    assert_never(edit)


def _change(change: m.ClusterChange) -> str:
    match change:
        case m.Reopen(nodes, closed):
            if closed == {r.Closed.UNCHECKED}:
                return f"wait for the health checks of {some(nodes)}"
            if closed == {r.Closed.IN_MAINTENANCE}:
                return f"wait for the maintenance of {some(nodes)}"
            if closed == {r.Closed.RECONFIGURING}:
                return f"wait for {some(nodes)} to be reconfigured"
            return f"{'uncordon' if closed == {r.Closed.CORDONED} else 'bring back'} {some(nodes)}"
        case m.AwaitEnd(works, where):
            return f"wait for {_works(works)}{f' on {where}' * bool(where)} to end"
        case m.AwaitForeign(foreign_pods):
            return f"have {some([each.name for each in foreign_pods], 2)} stopped or moved"
        case m.RaiseLimit(_, limit):
            return f"have an operator raise the limit to {limit:,}"
        case m.AwaitShare():
            return "wait for another site to give up some of its share"
    assert_never(change)


def _works(identities: Sequence[str]) -> str:
    return some([*map(job_name, identities[:2]), *identities[2:]], 2)


def _needs(need: r.GpuRequest) -> str:
    needs = _units(need, need.workers * need.gpus) if need.gpus else f"room for {count(need.workers, 'worker')}"
    return needs + f" ({need.workers} workers of {need.gpus})" * (need.gpus > 1 and need.workers > 1)


def _units(need: r.GpuRequest, number: int) -> str:
    """A number of GPUs, called by their kind: GPUs, shares, slices or devices."""
    return count(number, _NOUNS[need.kind]) + f" of {need.name}" * bool(need.name)


def _compared(resource: str, wanted: int, had: int, need: r.GpuRequest | None = None) -> tuple[str, str]:
    """Two amounts in words. Sizes that would round to the same words are given in bytes."""
    words = _amount(resource, wanted, need), _amount(resource, had, need)
    return (count(wanted, "byte"), count(had, "byte")) if wanted != had and words[0] == words[1] else words


def _amount(resource: str, number: int, need: r.GpuRequest | None = None) -> str:
    if resource == "cpu":
        return f"{number / 1000:,.10g} CPU{'s' * (number != 1000)}"
    if is_in_bytes(resource):
        return f"{_size(number)} of {resource}"
    if resource == "pods":
        return count(number, "pod slot")
    return _units(need, number) if need and resource == GPU else f"{number:,} {resource}"


def _size(size: int) -> str:
    if size < 2**20:
        return count(size, "byte")
    unit, name = (2**30, "GiB") if size >= 2**30 else (2**20, "MiB")
    return f"{size / unit:.4g} {name}" if size < 1000 * unit else f"{size / unit:,.0f} {name}"
