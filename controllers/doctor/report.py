"""Runs every rule on a snapshot, and puts what they say together. It does no I/O."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from importlib.metadata import version

from controllers.doctor.features import CHECKING, GROUPS, REPAIRS, SHARING, WRITING, Feature
from controllers.doctor.findings import (
    Cause,
    Change,
    FeatureReport,
    Finding,
    Off,
    Report,
    Snippet,
    State,
    Statement,
    TurnOn,
    Versions,
    findings,
)
from controllers.doctor.rules import exec_access, fleet, health, installation, repairs, scheduling, sharing
from controllers.doctor.snapshot import Snapshot, Unread, WorkerProfile
from controllers.kube.clock import format_timestamp
from controllers.nvidia.operator import operands_of, operator_version
from controllers.util.words import capital

Rule = Callable[[Snapshot], Iterator[Statement]]

# Each rule, with the features of which nothing is known if it cannot read what it needs.
RULES: Sequence[tuple[Rule, Collection[Feature]]] = (
    (installation.versions, []),
    (installation.ownership, [Feature.INSTALLATION, *WRITING]),
    (installation.crds, [Feature.INSTALLATION, Feature.TOPOLOGY, *WRITING]),
    (installation.rights, [each for each in Feature if each is not Feature.INSTALLATION]),
    (installation.leader, installation.NEED_LEADER),
    (fleet.inventory, [Feature.INVENTORY, Feature.JOBS]),
    (fleet.topology, [Feature.TOPOLOGY]),
    (fleet.telemetry, [Feature.TELEMETRY, Feature.COUNTERS]),
    (fleet.vms, [Feature.VMS]),
    (scheduling.jobs, []),
    (exec_access.rights, [Feature.EXEC]),
    (scheduling.autoscaling, [Feature.AUTOSCALING]),
    (scheduling.overflow, [Feature.OVERFLOW]),
    (scheduling.pools, [Feature.POOLS]),
    (scheduling.sites, [Feature.SITES]),
    (health.agents, [Feature.FAULTS]),
    (health.counters, [Feature.COUNTERS]),
    (health.checks, CHECKING),
    (health.check_pods, CHECKING),
    (health.check_runtimes, CHECKING),
    (health.acceptance, [Feature.ACCEPTANCE]),
    (health.after_repair, [Feature.CHECKS]),
    (repairs.settings, REPAIRS),
    (repairs.rights, installation.PRIVILEGED_JOBS),
    (repairs.nodes, repairs.STEPS.values()),
    (sharing.rights, SHARING),
    (sharing.replicas, [Feature.TIME_SLICING, Feature.MPS]),
    (sharing.mig, [Feature.MIG]),
)


def diagnose(snapshot: Snapshot) -> Report:
    said = [statement for rule, features in RULES for statement in _run(rule, features, snapshot)]
    features = tuple(
        _feature(name, title, group, said, snapshot.worker)
        for group, titles in GROUPS.items()
        for name, title in titles.items()
    )
    nodes, gpu_nodes = snapshot.nodes, snapshot.gpu_nodes
    operator = operator_version(operands_of(snapshot.nvidia.daemon_sets or ()))
    return Report(
        read_at=format_timestamp(snapshot.now),
        server=snapshot.server,
        simulated_nodes=0 if isinstance(nodes, Unread) else fleet.simulated_nodes(snapshot),
        nodes=None if isinstance(nodes, Unread) else len(nodes),
        gpu_nodes=None if isinstance(gpu_nodes, Unread) else len(gpu_nodes),
        versions=Versions(version("gpucloud"), snapshot.kubernetes, operator or None),
        judged=snapshot.worker.judged,
        features=features,
        changes=changes(features),
    )


def changes(features: Sequence[FeatureReport]) -> tuple[Change, ...]:
    """The findings by remedy. What is needed by features that are on comes first, and then the worst."""
    enabled = {each.name for each in features if each.enabled}
    by_remedy: dict[tuple[str, Snippet | None], list[Finding]] = {}
    for finding in (each for feature in features for each in feature.findings):
        if finding.state.rank > State.WORKS.rank:
            by_remedy.setdefault((finding.remedy, finding.paste), []).append(finding)
    made = []
    for (remedy, paste), alike in by_remedy.items():
        needed = [each for each in alike if each.feature in enabled]
        state = _worst_first(needed or alike)[0].state
        made.append(Change(state, bool(needed), remedy, paste, _causes(alike)))
    return tuple(sorted(made, key=lambda each: (not each.enabled, -each.state.rank)))


def _run(rule: Rule, features: Collection[Feature], snapshot: Snapshot) -> Iterator[Statement]:
    try:
        yield from rule(snapshot)
    except Unread as unread:
        yield from findings(features, State.UNKNOWN, unread.what, unread.remedy)


def _feature(name: Feature, title: str, group: str, said: Sequence[Statement], worker: WorkerProfile) -> FeatureReport:
    ours = [each for each in said if isinstance(each, Finding) and each.feature is name]
    unused = [each for each in ours if each.state is State.UNUSED]
    kept = _worst_first(dict.fromkeys(unused[:1] or ours))
    if kept[0].state is not State.WORKS:  # what would work is no news beside what does not
        kept = [each for each in kept if each.state is not State.WORKS]
    switches = [each for each in said if isinstance(each, Off) and name in each.features]
    turn_on = () if unused else tuple(TurnOn(each.how, each.paste) for each in switches)
    enabled: bool | None = not switches and not unused
    if turn_on and worker.unread_settings and all(each.is_default for each in switches):
        enabled = None
    return FeatureReport(name, title, group, kept[0].state, enabled, capital(kept[0].what), turn_on, tuple(kept))


def _worst_first(found: Iterable[Finding]) -> list[Finding]:
    return sorted(found, key=lambda each: (-each.state.rank, -each.node_count))


def _causes(found: Iterable[Finding]) -> tuple[Cause, ...]:
    features: dict[tuple[str, tuple[str, ...], int], list[Finding]] = {}
    for each in _worst_first(found):
        features.setdefault((each.what, each.nodes, each.node_count), []).append(each)
    return tuple(
        Cause(alike[0].state, what, tuple(dict.fromkeys(each.feature for each in alike)), nodes, number)
        for (what, nodes, number), alike in features.items()
    )
