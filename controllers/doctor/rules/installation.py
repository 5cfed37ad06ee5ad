"""Rules on the installation itself: versions, its CRDs, the worker's rights, and the leader."""

import re
from collections.abc import Collection, Iterator

import yaml

from controllers.api import names
from controllers.api.installation import Ownership
from controllers.doctor import remedies
from controllers.doctor.features import CHECKING, REPAIRS, SHARING, WRITING, Feature
from controllers.doctor.findings import Off, State, Statement, command, findings
from controllers.doctor.requests import SERVICE_ACCOUNT
from controllers.doctor.rights import READ_VERBS, Right, in_words, manifests
from controllers.doctor.rights import WRITING as WHEN_WRITING
from controllers.doctor.snapshot import Snapshot, Unread, WorkerProfile, known
from controllers.kube.clock import parse_timestamp
from controllers.util.words import duration, some

OLDEST_KUBERNETES = (1, 32)  # the chart's kubeVersion
LEADERLESS_SECONDS = 120  # far longer than a failover, and than clocks are apart
MOST_RIGHTS_PASTED = 24
NEED_LEADER = (Feature.JOBS, Feature.FAULTS, Feature.CORDON)
PRIVILEGED_JOBS = (Feature.RESET, Feature.REBOOT, Feature.REIMAGE, Feature.BURN_IN)

# The features that cannot do without a kind of object, whether its CRD or a right to it is missing.
USERS_OF_KIND: dict[str, Collection[Feature]] = {
    "gpujobs": [Feature.JOBS],
    "gpugroups": [Feature.JOBS],
    "gpuqueues": [Feature.JOBS],
    "gputopologies": [Feature.JOBS, Feature.TOPOLOGY],
    "gpureservations": [],  # jobs run without these two, and only cannot be planned ahead
    "maintenances": [],
    "faultlogs": [Feature.FAULTS, Feature.COUNTERS],
    "noderepairs": REPAIRS,
    "healthchecks": CHECKING,
    "checkruns": CHECKING,
    "checklogs": CHECKING,
    "gpuclaims": SHARING,
    "providers": [Feature.OVERFLOW, Feature.POOLS],
    "machinepools": [Feature.POOLS],
    "machines": [Feature.POOLS],
    "sites": [Feature.SITES],
    "sharedquotas": [Feature.SITES],
    "virtualmachineinstances": [Feature.VMS],
    "virtualmachineinstancemigrations": [Feature.VMS],
    "services": [Feature.JOBS],
    "secrets": [Feature.JOBS],
    "leases": [Feature.INVENTORY, Feature.JOBS],
}
# Without a right to one of these, a feature only knows or does less.
HELPED_BY_KIND: dict[str, Collection[Feature]] = {
    "daemonsets": [*PRIVILEGED_JOBS, Feature.ACCEPTANCE],
    "runtimeclasses": PRIVILEGED_JOBS,
    "resourceslices": [Feature.INVENTORY],
    "kubevirts": [Feature.VMS],
    "migrationpolicies": [Feature.VMS],
    "poddisruptionbudgets": [Feature.DRAIN],
}


def version_of(snapshot: Snapshot) -> tuple[int, int] | None:
    numbers = re.match(r"v?(\d+)\.(\d+)", snapshot.kubernetes)
    return (int(numbers[1]), int(numbers[2])) if numbers else None


def versions(snapshot: Snapshot) -> Iterator[Statement]:
    if (version := version_of(snapshot)) and version < OLDEST_KUBERNETES:
        oldest = ".".join(map(str, OLDEST_KUBERNETES))
        what = f"Kubernetes {snapshot.kubernetes} is older than {oldest}, so the chart refuses to install"
        yield from findings(Feature.INSTALLATION, State.BLOCKED, what, f"upgrade the cluster to {oldest} or later")


def ownership(snapshot: Snapshot) -> Iterator[Statement]:
    owner = known(snapshot.ownership)
    if owner is Ownership.OURS:
        yield from findings(Feature.INSTALLATION, State.WORKS, "the CRDs are installed and up to date")
    elif owner is Ownership.FOREIGN:
        what = "another installation manages this cluster, so this one only watches"
        yield from findings(Feature.INSTALLATION, State.WORKS, what)
        yield Off(WRITING, f"use the installation that the ConfigMap {names.INSTALLATION_CONFIG_MAP} names")
    else:
        yield from findings(Feature.INSTALLATION, State.WORKS, "no CRDs are installed, so gpucloud can only watch")
        yield Off(WRITING, "install the chart without readOnly, or run gpucloud up --install")


def crds(snapshot: Snapshot) -> Iterator[Statement]:
    if not manages(snapshot):
        return
    remedy = "upgrade the CRDs, by upgrading the chart together with the image or by running gpucloud up --install"
    paste = command("kubectl apply --server-side --force-conflicts -f controllers/crds/")
    for crd in known(snapshot.crds):
        users = USERS_OF_KIND.get(crd.plural, ())
        if crd.absent:
            what = f"the CRD of {crd.kind} is not installed"
        else:
            what = f"the CRD of {crd.kind} is older than this release, and lacks {some(crd.lacks)}"
        yield from findings(Feature.INSTALLATION, State.LIMITED, what, remedy, paste)
        yield from findings(users, State.BLOCKED if crd.absent else State.LIMITED, what, remedy, paste)


def rights(snapshot: Snapshot) -> Iterator[Statement]:
    """The rights that the chart always gives. Each optional feature's rule looks at its own."""
    needed = (each for each in missing_rights(snapshot) if not each.optional)
    missing = [each for each in needed if manages(snapshot) or _is_for_watching(each)]
    by_effect: dict[tuple[Feature, State], list[Right]] = {}
    for right in missing:
        features, state = _effect_of_lacking(right)
        for feature in features:
            by_effect.setdefault((feature, state), []).append(right)
    remedy = granting(snapshot.worker, missing)
    for (feature, state), lacking in by_effect.items():
        yield from findings(feature, state, may_not(lacking), *remedy)


def leader(snapshot: Snapshot) -> Iterator[Statement]:
    if not manages(snapshot):
        return
    lease = known(snapshot.leader)
    renewed = lease and lease.spec.renew_time
    if not renewed or snapshot.now - parse_timestamp(renewed) > LEADERLESS_SECONDS:
        since = f"has led for {duration(snapshot.now - parse_timestamp(renewed))}" if renewed else "leads"
        what = f"no worker {since}, so nothing is scheduled or repaired"
        remedy = "start a worker; if one runs, the Controllers page and its log say why it does not lead"
        yield from findings(NEED_LEADER, State.BLOCKED, what, remedy)


def missing_rights(snapshot: Snapshot, when: str = "") -> list[Right]:
    """Those that the worker lacks, or only those of them that this key of the chart's `rights` gives."""
    return [right for right, held in known(snapshot.rights).items() if not held and when in ("", right.when)]


def may_not(lacking: Collection[Right]) -> str:
    return f"the worker may not {some(in_words(lacking))}"


def manages(snapshot: Snapshot) -> bool:
    """Whether the worker is, or may be, that of the installation which owns the cluster."""
    return isinstance(snapshot.ownership, Unread) or snapshot.ownership is Ownership.OURS


def _is_for_watching(right: Right) -> bool:
    return right.when != WHEN_WRITING and right.group != names.GROUP


def _effect_of_lacking(right: Right) -> tuple[Collection[Feature], State]:
    reads = right.verb in READ_VERBS
    if right.resource == "pods/eviction":
        return [Feature.DRAIN, Feature.JOBS], State.BLOCKED
    if right.resource == "nodes" and not reads:
        return [*REPAIRS, *SHARING, Feature.ACCEPTANCE], State.BLOCKED
    if right.resource in ("nodes", "pods"):
        return [Feature.INVENTORY, Feature.JOBS] if reads else [Feature.JOBS], State.BLOCKED
    if right.resource == "events" and reads:  # signals are Events
        return [Feature.FAULTS, Feature.COUNTERS], State.BLOCKED
    if right.resource == "configmaps" and right.namespace and reads:  # one says who may lead
        return [Feature.JOBS], State.BLOCKED
    if users := USERS_OF_KIND.get(right.kind):
        return users, State.BLOCKED
    return HELPED_BY_KIND.get(right.kind, [Feature.JOBS]), State.LIMITED


def granting(worker: WorkerProfile, missing: Collection[Right]) -> remedies.Remedy:
    remedy = "upgrade the chart together with the image, or grant what deploy/chart/rights.yaml lists"
    if len(missing) > MOST_RIGHTS_PASTED or not worker.user:
        return remedy, command(remedies.UPGRADE) if worker.in_pod else None
    subject = {"kind": "User", "name": worker.user}
    if worker.user.startswith(SERVICE_ACCOUNT):
        namespace, _, name = worker.user.removeprefix(SERVICE_ACCOUNT).partition(":")
        subject = {"kind": "ServiceAccount", "namespace": namespace, "name": name}
    text = yaml.safe_dump_all(manifests(missing, subject), sort_keys=False, default_flow_style=None, width=200)
    return remedy, command(f"kubectl apply -f - <<'EOF'\n{text}EOF")
