"""Derives the spec of a GpuGroup from its source, a batch Job or gated pods, as that stands now."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from controllers.api import names
from controllers.api.gpugroup import GroupSpec, PodSetRole
from controllers.api.gpuqueue import MAX_TIME_LIMIT_SECONDS
from controllers.api.podsets import PodSet, pod_set, pod_sets_of
from controllers.api.workload import TopologyRequest
from controllers.groups import batch
from controllers.groups import conventions as conventions
from controllers.groups.conventions import GATE, is_grouped_by_owner, is_surplus, label_or_annotation, membership
from controllers.groups.kinds import GroupKind, owner_key, role_of
from controllers.groups.objects import BatchJob, Definition, PodGroupSpec
from controllers.groups.owners.model import Owner, OwnerChain, RawTemplate
from controllers.jobs.time_limits import tighter
from controllers.kube.objects import ObjectMeta, Pod
from controllers.kube.pods import FullPod, FullPodSpec, PodTemplateSpec
from controllers.util.units import parse_seconds
from controllers.util.words import count, some

# The object of this kind and key, or a sentence that says why there is none to be had.
Lookup = Callable[[GroupKind, str], Definition | str]
# The pod that would come of an owner's template.
PodPredictor = Callable[[Owner, RawTemplate], PodTemplateSpec]


class UnclearSource(Exception):
    """The source does not say enough, or contradicts itself."""


class UnsupportedSource(UnclearSource):
    """The source cannot run as a gang until somebody changes it."""


@dataclass(frozen=True)
class DesiredGroup:
    spec: GroupSpec
    clear: bool = True  # its size, queue and priority could be read; it may still lack pods
    minimum: bool = False  # more pods than its size may run
    refused: bool = False  # waiting will not help


def of_job(job: BatchJob, lookup: Lookup) -> DesiredGroup:
    template = job.spec.template
    pods = batch.next_size(job)
    spec = GroupSpec(
        f"Job {job.name}",
        job.metadata.uid,
        batch.declared_size(job),
        (pod_set(template, pods),),
        checkpoint_grace_seconds=template.spec.termination_grace_period_seconds,
        active_deadline_seconds=job.spec.active_deadline_seconds,
        called=job.name,
    )
    if job.spec.suspend and batch.is_resumed(job):
        spec = replace(spec, incomplete="somebody has suspended the Job; resume it to put it back in its queue")
    elif not pods:
        spec = replace(spec, incomplete="the Job asks for no pods")
    try:
        return DesiredGroup(
            _with_scheduling_fields(spec, [job.metadata, template.metadata], [template.spec], PodGroupSpec(), lookup)
        )
    except UnclearSource as why:
        return DesiredGroup(replace(spec, incomplete=str(why)), clear=False)


def as_written(_: Owner, template: RawTemplate) -> PodTemplateSpec:
    return msgspec.convert(template, PodTemplateSpec)


def of_pods(
    waiting: Sequence[FullPod],
    others: Sequence[Pod],
    lookup: Lookup,
    family: OwnerChain | str | None = None,
    predict_pod: PodPredictor = as_written,
) -> DesiredGroup:
    """The group that some gated pods ask for.

    `waiting` are the gated pods in rank order, at least one, and `others` have been released. `family` is the owner of
    the first pod if it is of a kind that we know, or why that owner cannot be read.
    """
    first = waiting[0]
    by_owner = is_grouped_by_owner(waiting[0])
    member = None if by_owner else membership(first)
    known = family if isinstance(family, OwnerChain) else None
    if is_surplus(first) or not (member or (by_owner and family)):
        spec = GroupSpec(f"pod {first.name}", first.metadata.uid, called=first.name)
    elif member:
        spec = GroupSpec(f"pod group {member.group}", called=member.group)
    elif known:
        spec = GroupSpec(str(known), called=known.top.owner.name)
    else:
        spec = GroupSpec(f"the owner of {first.name}", called=first.name)
    spec = replace(spec, sets=pod_sets_of(waiting), requeueable=all(pod.owner for pod in waiting))
    try:
        metas = _owner_metadata(first, family) if by_owner else []
        found = lookup(member.kind, f"{first.metadata.namespace}/{member.group}") if member and member.kind else None
        if spec.source_uid:
            _await_grouping(first)
        size, minimum = _size(waiting, found) if member and not spec.source_uid else (1, False)
        if known and not spec.source_uid and (by_owner or _is_all_of(known, waiting, size)):
            spec, gang = _of_owner(spec, waiting, known, predict_pod)
            spec = replace(spec, size=spec.size if by_owner else size)
            minimum = known.layout.elastic
        else:
            gang = waiting[:size]
            spec = replace(spec, size=size, sets=pod_sets_of(gang))
            spec = replace(spec, incomplete=_shortage(size, gang, others, known))
        gang = gang or waiting
        spec = replace(spec, checkpoint_grace_seconds=max(pod.spec.termination_grace_period_seconds for pod in gang))
        definition = found if isinstance(found, Definition) else Definition()
        metas = [*(pod.metadata for pod in gang), definition.metadata, *metas]
        spec = _with_scheduling_fields(spec, metas, [pod.spec for pod in gang], definition.spec, lookup)
    except UnclearSource as why:
        return DesiredGroup(replace(spec, incomplete=str(why)), clear=False, refused=isinstance(why, UnsupportedSource))
    if known and spec.roles and known.layout.domain and not (spec.topology and spec.topology.required):
        spec = replace(spec, topology=TopologyRequest(known.layout.domain))
    return DesiredGroup(spec, minimum=minimum)


def _owner_metadata(pod: FullPod, family: OwnerChain | str | None) -> list[ObjectMeta]:
    """The owners' metadata, which may give the queue, priority and topology of a pod grouped by its owner."""
    if (value := label_or_annotation((names.GROUP_BY,), pod.metadata)) != "owner":
        raise UnsupportedSource(f"{names.GROUP_BY} can only be 'owner', and is {value[:80]!r}")
    if family is None:
        whose = f"its owner is a {pod.owner.kind}" if pod.owner else "it has no owner"
        raise UnsupportedSource(
            f"{names.GROUP_BY} is for the pods of a JobSet, TrainJob, PyTorchJob, LeaderWorkerSet or RayCluster, and "
            f"{whose}; set {names.POD_GROUP} and {names.POD_GROUP_SIZE} instead"
        )
    if isinstance(family, str):
        raise UnclearSource(family)
    return [family.direct.owner.metadata, family.top.owner.metadata]


def _await_grouping(pod: FullPod) -> None:
    scheduler = pod.spec.scheduler_name
    grouped = membership(pod) or is_grouped_by_owner(pod)
    if scheduler in conventions.GROUPING_SCHEDULERS and GATE in pod.spec.scheduling_gates and not grouped:
        raise UnclearSource(f"{scheduler} has yet to say which group it is in")


def _is_all_of(family: OwnerChain, waiting: Sequence[FullPod], size: int) -> bool:
    """Whether a named group of this size is all the pods of the owner, those that are yet to be created included."""
    if (
        size not in family.layout.sizes
        or len({*map(owner_key, waiting)}) > 1
        or _pods_of_unknown_roles(family, waiting)
    ):
        return False
    alive = (pod for pod in family.pods if not (pod.finished or pod.metadata.deletion_timestamp or is_surplus(pod)))
    return {*map(conventions.group_key, alive)} <= {"", conventions.group_key(waiting[0])}


def _pods_of_unknown_roles(family: OwnerChain, waiting: Sequence[FullPod]) -> list[str]:
    roles = {role.name for role in family.layout.roles}
    return [pod.name for pod in waiting if role_of(pod) not in roles]


def _of_owner(
    spec: GroupSpec, waiting: Sequence[FullPod], family: OwnerChain, predict_pod: PodPredictor
) -> tuple[GroupSpec, Sequence[FullPod]]:
    """The spec with a set for all that the owner runs side by side, and the waiting pods that are in those sets."""
    spec = replace(spec, owner=family.top.name)
    if family.layout.refusal:
        raise UnsupportedSource(f"the {family.top} cannot be one gang: {family.layout.refusal}")
    if unknown := _pods_of_unknown_roles(family, waiting):
        raise UnclearSource(f"the {family.direct} has no template with the gate {names.GATE} for {some(unknown)}")
    # The owner does not create again the pods that run, or wait, outside the gang.
    alive = (pod for pod in family.pods if not (pod.finished or pod.metadata.deletion_timestamp))
    apart = Counter(role_of(pod) for pod in alive if is_surplus(pod))
    by_role: dict[str, list[FullPod]] = {}
    for pod in waiting:
        by_role.setdefault(role_of(pod), []).append(pod)
    sets: list[tuple[PodSet, PodSetRole]] = []
    gang: list[FullPod] = []
    size = short = 0
    wanted = {role.name: max(0, role.count - apart[role.name]) for role in family.layout.roles}
    if family.layout.elastic and not any(wanted.values()):  # it scales from nothing, and somebody has to go first
        wanted[role_of(waiting[0])] = 1
    for role in family.layout.roles:
        needed = wanted[role.name]
        pods = by_role.get(role.name, [])[:needed]
        sets += [(each, PodSetRole(role.name, expendable=role.expendable)) for each in pod_sets_of(pods)]
        if (missing := needed - len(pods)) > role.later:
            short += missing - role.later
        elif missing and pods:  # one set, so that pods which must share a domain are placed as a whole
            present, part = sets.pop()
            sets.append((replace(present, count=present.count + missing), replace(part, later=missing)))
        elif missing:
            predicted = pod_set(predict_pod(family.direct.owner, role.template), missing)
            sets.append((replace(predicted, labels=predicted.labels | role.labels), PodSetRole(role.name, missing)))
        gang += pods
        size += needed
    if family.direct.suspended or family.top.suspended:
        spec = replace(spec, incomplete=f"the {family.top} is suspended")
    elif short or not gang:
        spec = replace(spec, incomplete=lacking(len(gang), len(gang) + max(1, short)))
    if gang:
        spec = replace(spec, sets=tuple(each for each, _ in sets), roles=tuple(role for _, role in sets))
    return replace(spec, size=size), gang


def _shortage(size: int, gang: Sequence[FullPod], others: Sequence[Pod], family: OwnerChain | None) -> str:
    """Why a named group is incomplete, or an empty string."""
    # A controller does not create again the pods that have done their work.
    owners = {pod.owner.uid for pod in gang if pod.owner}
    done = sum(pod.status.phase == "Succeeded" and pod.owner is not None and pod.owner.uid in owners for pod in others)
    if len(gang) + done >= size:
        return ""
    why = lacking(len(gang) + done, size)
    present = Counter(map(role_of, gang))
    stages = [role for role in family.layout.roles if role.later and present[role.name] < role.count] if family else []
    if family and any(
        membership(msgspec.convert(role.template, Pod)) in (membership(gang[0]), None) for role in stages
    ):
        raise UnsupportedSource(
            f"{why}, and the {family.top} creates more only when these have started; "
            f"set {names.GROUP_BY}: owner on its pods in place of a group and a size"
        )
    return why


def lacking(pods: int, size: int) -> str:
    return f"has {pods:,} of its {count(size, 'pod')}"


def _size(pods: Sequence[FullPod], found: Definition | str | None) -> tuple[int, bool]:
    """The size, and whether it is only a minimum."""
    if exact := _common_value("size", conventions.SIZES, [pod.metadata for pod in pods]):
        return _number("size", exact, least=1), False
    if isinstance(found, Definition):
        return max(1, found.spec.min_member or found.spec.scheduling_policy.gang.min_count), True
    if least := _common_value("size", conventions.MINIMUMS, [pod.metadata for pod in pods]):
        return _number("size", least, least=1), True
    raise UnclearSource(found or f"none of its pods gives its size; set {names.POD_GROUP_SIZE}")


def _with_scheduling_fields(
    spec: GroupSpec, metas: list[ObjectMeta], pods: list[FullPodSpec], group: PodGroupSpec, lookup: Lookup
) -> GroupSpec:
    """The spec with its queue, priority, topology and time limit."""
    queue = _common_value("queue", conventions.QUEUES, metas) or group.queue
    if queue and (len(queue) > 63 or not names.is_object_name(queue)):
        raise UnclearSource(f"{queue[:80]!r} cannot be the name of a queue")
    required = label_or_annotation(conventions.REQUIRED, *metas) or next(
        (each.key for each in group.scheduling_constraints.topology), ""
    )
    preferred = "" if required else label_or_annotation(conventions.PREFERRED, *metas)
    topology = TopologyRequest(required, preferred) if required or preferred else None
    spec = replace(spec, active_deadline_seconds=tighter(spec.active_deadline_seconds, _time_limit(metas)))
    return replace(spec, queue=queue, priority=_priority(metas, pods, group, lookup), topology=topology)


def _time_limit(metas: list[ObjectMeta]) -> int | None:
    text = _common_value("time limit", (names.TIME_LIMIT,), metas)
    try:
        seconds = parse_seconds(text) if text else None
    except ValueError as error:
        raise UnclearSource(f"{names.TIME_LIMIT}: {error}") from None
    if seconds is not None and not 0 < seconds <= MAX_TIME_LIMIT_SECONDS:
        raise UnclearSource(f"{names.TIME_LIMIT}: {text[:80]!r} is not from one second to ten years")
    return seconds


def _priority(metas: list[ObjectMeta], pods: list[FullPodSpec], group: PodGroupSpec, lookup: Lookup) -> int:
    if ours := _common_value("priority", (names.PRIORITY,), metas):
        return _number("priority", ours, least=-(2**31))
    if name := label_or_annotation((conventions.KUEUE_PRIORITY_CLASS,), *metas):
        found = lookup(conventions.WORKLOAD_PRIORITY_CLASS, name)
    elif name := group.priority_class_name or (pods[0].priority_class_name if pods[0].priority is None else ""):
        found = lookup(conventions.PRIORITY_CLASS, name)
    else:
        return max(pod.priority or 0 for pod in pods)
    if isinstance(found, str):
        raise UnclearSource(f"{found}; {names.PRIORITY} can give the priority instead")
    return found.value


def _common_value(what: str, keys: tuple[str, ...], metas: list[ObjectMeta]) -> str:
    """The value of the first key that is set. Objects that do not set it have no say."""
    for key in keys:
        if values := sorted({value for meta in metas if (value := label_or_annotation((key,), meta))}):
            if len(values) > 1:
                raise UnclearSource(f"its pods disagree on its {what}: {some([value[:80] for value in values])}")
            return values[0]
    return ""


def _number(what: str, text: str, least: int) -> int:
    if not re.fullmatch(r"-?[0-9]{1,10}", text) or not least <= int(text) < 2**31:
        raise UnclearSource(f"{text[:80]!r} is not a {what}")
    return int(text)
