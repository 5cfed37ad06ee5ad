"""What a repair, a check or a taint of ours needs of one node, and what to change where that is missing.

A finding names no node and no pod, so nodes with the same problem have equal findings. What could not be read gives a
finding that is Unknown, or none, and never one that blocks.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from controllers.api import names
from controllers.api.noderepair import BOOTS, RepairAction
from controllers.config import PREFIX, Config
from controllers.health.diagnosis.repair_taint import TAINT
from controllers.kube.objects import KubeObject, Node, Taint
from controllers.nvidia import operator
from controllers.nvidia.gpu_access import CLAIM_TEMPLATE, NRI_NAMESPACES, GpuAccess, gpu_access, nri_namespaces
from controllers.nvidia.names import MIG_STATE_LABEL
from controllers.nvidia.operator import GPU_CLIENTS, Component, DaemonSet, Operand, OperandPod
from controllers.util.words import some

POD_SECURITY = "pod-security.kubernetes.io/enforce"
APPLY_RIGHTS = "apply deploy/repair-rights.yaml, or set rights.repair in the chart"


class Need(StrEnum):
    NAMESPACE = "namespace"
    RIGHTS = "rights"
    GPU_ACCESS = "gpu-access"
    TOLERATION = "toleration"
    MIG_MANAGER = "mig-manager"


class Severity(StrEnum):
    BLOCKED = "blocked"  # it cannot work
    LIMITED = "limited"  # it works, with a drawback
    UNKNOWN = "unknown"


class TolerationsPlace(StrEnum):
    """Where an operand's tolerations are set."""

    NFD = "NFD's worker.tolerations (node-feature-discovery.worker.tolerations in the GPU Operator's chart)"
    DRIVER = "the NVIDIADriver's spec.tolerations"
    OPERATOR = "the GPU Operator's daemonsets.tolerations"
    DAEMON_SET = "the tolerations of the DaemonSet {}"


@dataclass(frozen=True)
class Finding:
    need: Need
    severity: Severity
    what: str
    remedy: str
    operand: Operand | None = field(default=None, compare=False)  # one whose settings the remedy changes

    @property
    def sentence(self) -> str:
        return f"{self.what}; {self.remedy}"


@dataclass(frozen=True)
class ClusterFacts:
    """The inputs that are the same for every node. Each is None if it could not be read."""

    daemon_sets: Sequence[DaemonSet] | None = None  # only the operands
    runtime_classes: Collection[str] | None = None
    namespaces: Sequence[KubeObject] | None = None  # the repair namespace, or nothing if there is none
    claim_templates: Collection[str] | None = None  # in the repair namespace
    may_create_jobs: bool | None = None  # in the repair namespace


@dataclass(frozen=True)
class NodeFacts:
    node: Node
    pods: Sequence[OperandPod] | None = None  # on the node. If not read, each DaemonSet is taken to have its pod
    cluster: ClusterFacts = ClusterFacts()

    @cached_property
    def operands(self) -> list[Operand]:
        return operator.operands_on(self.node, self.pods or (), self.cluster.daemon_sets)

    def operand(self, component: Component) -> Operand | None:
        return operator.find(self.operands, component)

    def access(self, config: Config) -> GpuAccess:
        return gpu_access(self.operands, config.burn_in_runtime_class)


def blockers(findings: Iterable[Finding]) -> str:
    """What must be changed before going on, in words. It is empty if nothing must."""
    return ". ".join(dict.fromkeys(each.sentence for each in findings if each.severity is Severity.BLOCKED))


def for_step(
    action: RepairAction, facts: NodeFacts, config: Config, burn_in: bool = True, checks: bool = False
) -> list[Finding]:
    """The findings on one step of a repair. A rung's include those on its burn-in, unless none will follow.

    `checks` says that HealthChecks run after the burn-in. They ask the device plugin for their GPUs.
    """
    burn_in = burn_in and bool(config.burn_in_image)
    found = list(for_jobs(facts.cluster)) if burn_in or action is not RepairAction.REIMAGE else []
    if burn_in:
        found += _access(facts, config)
        found += _mig_manager(action, facts, config)
        found += _returning(action, facts, config, checks)
    return found


def for_maintenance(
    actions: Collection[RepairAction], facts: NodeFacts, config: Config, burn_in: bool, checks: bool
) -> list[Finding]:
    """The findings on a maintenance's actions. Unlike a repair's, its checks run even where there is no burn-in."""
    if RepairAction.REBOOT in actions:
        found = for_step(RepairAction.REBOOT, facts, config, burn_in, checks)
        return found if burn_in or not checks else [*found, *_returning(RepairAction.REBOOT, facts, config, checks)]
    return list(for_jobs(facts.cluster)) if RepairAction.COMMAND in actions else []


def for_gpu_pod(facts: NodeFacts, config: Config) -> list[Finding]:
    """The findings on running a privileged Job in the repair namespace with all of the node's GPUs."""
    return [*for_jobs(facts.cluster), *_access(facts, config)]


def for_new_node(facts: NodeFacts, taint: Taint) -> list[Finding]:
    """The findings on tainting a node as it joins, before any of NVIDIA's pods has been bound to it.

    A new node lacks the labels that say which operands it will get, so every operand that is known counts.
    """
    known = facts.cluster.daemon_sets
    operands = facts.operands if known is None else operator.operands_of(known)
    essential = {Component.NFD, Component.DRIVER, Component.TOOLKIT, Component.DRA_DRIVER}
    if not any(each.managed for each in operands):
        essential = set()  # the driver and the runtime come with the machine
    if known is None and not operands:
        what = f"the DaemonSets cannot be read, so it is not known whether NVIDIA's tolerate the taint {taint.key}"
        return [Finding(Need.TOLERATION, Severity.UNKNOWN, what, "let gpucloud list daemonsets")]
    needed = [each for each in operands if each.component in essential]
    others = [each for each in operands if each.component not in essential]
    return [
        *_untolerated(needed, taint, Severity.BLOCKED, "so a new node would get no driver or runtime"),
        *_untolerated(others, taint, Severity.LIMITED, "so a new node gets no such pod until the taint is lifted"),
    ]


def for_jobs(cluster: ClusterFacts) -> Iterator[Finding]:
    """The findings on the namespace of the privileged Jobs, and on the right to create them."""
    name = names.REPAIR_NAMESPACE
    if cluster.namespaces is not None and not cluster.namespaces:
        yield Finding(Need.NAMESPACE, Severity.BLOCKED, f"there is no namespace {name}", APPLY_RIGHTS)
        return
    for namespace in cluster.namespaces or ():
        if (level := namespace.metadata.labels.get(POD_SECURITY, "privileged")) != "privileged":
            what = f"the namespace {name} enforces the Pod Security level {level}, which refuses privileged pods"
            remedy = f"run kubectl label --overwrite namespace {name} {POD_SECURITY}=privileged"
            yield Finding(Need.NAMESPACE, Severity.BLOCKED, what, remedy)
    if cluster.may_create_jobs is False:
        yield Finding(Need.RIGHTS, Severity.BLOCKED, f"gpucloud may not create Jobs in {name}", APPLY_RIGHTS)


def awaited(facts: NodeFacts, config: Config, after_rung: bool = False) -> str:
    """What a pod on this node needs for its GPUs and is not ready, in words. It is empty if all is ready."""
    needed = _needed_for_gpus(facts, config)
    if late := [each.key for each in facts.operands if each.component in needed and not each.ready]:
        return some(late)
    labels = facts.node.metadata.labels
    state = labels.get(MIG_STATE_LABEL, "")
    unseen = facts.cluster.daemon_sets is None and Component.MIG_MANAGER.label in labels
    managed = operator.has_mig_layout(facts.node) and (unseen or facts.operand(Component.MIG_MANAGER))
    if managed and (state != "success" if after_rung else state in ("pending", "rebooting")):
        return "the MIG manager to make its instances" + (f" ({MIG_STATE_LABEL} is {state})" if state else "")
    return ""


def returning(facts: NodeFacts) -> list[Operand]:
    """The Operator's operands that are not ready on a node under repair, and that its taint does not keep away."""
    return [each for each in facts.operands if each.managed and not each.ready and (each.pod or each.tolerates(TAINT))]


def restores_mig(action: RepairAction, facts: NodeFacts) -> bool:
    """Whether a MIG manager makes the node's instances again after this rung.

    It applies its layout as it starts. A boot restarts any manager, but a reset restarts only the Operator's.
    """
    manager = facts.operand(Component.MIG_MANAGER)
    restarts = manager is not None and (manager.managed or action is not RepairAction.RESET)
    return restarts and operator.has_mig_layout(facts.node)


def _needed_for_gpus(facts: NodeFacts, config: Config) -> set[Component]:
    """The operands without which a pod on this node gets no usable GPU."""
    needed = {Component.DRIVER, Component.TOOLKIT}
    if facts.access(config).claim:
        needed.add(Component.DRA_DRIVER)
    return needed


def _access(facts: NodeFacts, config: Config) -> Iterator[Finding]:
    access = facts.access(config)
    cluster = facts.cluster
    namespace = names.REPAIR_NAMESPACE
    setting = f"{PREFIX}BURN_IN_RUNTIME_CLASS"
    toolkit = facts.operand(Component.TOOLKIT)
    if access.runtime_class and _lacks(cluster.runtime_classes, access.runtime_class):
        remedy = f"correct or unset {setting}" if config.burn_in_runtime_class else "create it"
        yield Finding(Need.GPU_ACCESS, Severity.BLOCKED, f"there is no RuntimeClass {access.runtime_class}", remedy)
    elif access.nri and toolkit and namespace not in nri_namespaces(toolkit):
        what = f"the container toolkit's NRI plugin gives no GPUs to pods in {namespace}"
        remedy = f"add {namespace} to {NRI_NAMESPACES} in the GPU Operator's toolkit.env (v26.7 or later)"
        yield Finding(Need.GPU_ACCESS, Severity.BLOCKED, what, remedy, toolkit)
    elif access.claim and _lacks(cluster.claim_templates, CLAIM_TEMPLATE):
        what = f"GPUs are given only through DRA, and {namespace} has no ResourceClaimTemplate {CLAIM_TEMPLATE}"
        remedy = f"apply deploy/repair-dra.yaml, or set {setting} if the hosts have NVIDIA's runtime"
        yield Finding(Need.GPU_ACCESS, Severity.BLOCKED, what, remedy)


def _lacks(known: Collection[str] | None, name: str) -> bool:
    return known is not None and name not in known


def _mig_manager(action: RepairAction, facts: NodeFacts, config: Config) -> Iterator[Finding]:
    """A rung destroys MIG instances, and CUDA can use no card in MIG mode until they are made again."""
    if action is RepairAction.BURN_IN or not operator.uses_mig(facts.node) or restores_mig(action, facts):
        return
    what = (
        f"a {action.lower()} destroys the MIG instances, and no MIG manager of the GPU Operator's would recreate them"
    )
    remedy = "enable the GPU Operator's migManager and name the layout in the label nvidia.com/mig.config"
    if facts.operand(Component.MIG_MANAGER) is None and MIG_STATE_LABEL in facts.node.metadata.labels:
        yield Finding(
            Need.MIG_MANAGER, Severity.UNKNOWN, "a MIG manager has labelled the node, but none is seen", remedy
        )
    elif action is RepairAction.RESET and not config.reset_command:
        remedy += f", or set {PREFIX}RESET_COMMAND to none or to a command that recreates them"
        yield Finding(Need.MIG_MANAGER, Severity.BLOCKED, what, remedy)
    else:  # the command, or a service of the host, may make them
        yield Finding(Need.MIG_MANAGER, Severity.LIMITED, what, f"{remedy}, unless the host recreates them itself")


def _returning(action: RepairAction, facts: NodeFacts, config: Config, checks: bool) -> Iterator[Finding]:
    """An operand whose pod leaves returns only if it tolerates the repair taint."""
    needed = _needed_for_gpus(facts, config)
    if action is not RepairAction.BURN_IN and operator.has_mig_layout(facts.node):
        needed.add(Component.MIG_MANAGER)
    if checks:
        needed.add(Component.DEVICE_PLUGIN)
    if action in BOOTS and needed & {Component.MIG_MANAGER, Component.DEVICE_PLUGIN}:
        needed.add(Component.VALIDATOR)  # those two wait for a file of the validator's, which a boot clears
    if action is RepairAction.REIMAGE and any(each.managed for each in facts.operands):
        needed.add(Component.NFD)  # the Operator finds a GPU node by NFD's labels

    tests = "the burn-in or a check" if checks else "the burn-in"
    leaving, certain = _leaving(action, facts)
    podless = [] if facts.pods is None else [each for each in facts.operands if each.pod is None]
    away = [each for each in podless if each.component in needed]
    yield from _untolerated(away, TAINT, Severity.BLOCKED, f"so a pod that {tests} needs cannot start")
    essential = [each for each in leaving if each.component in needed and each not in away]
    others = [each for each in leaving if each.component not in needed]
    name = action.lower()
    if certain:
        yield from _untolerated(essential, TAINT, Severity.BLOCKED, f"so {tests} would get no GPUs after a {name}")
        yield from _untolerated(
            others, TAINT, Severity.LIMITED, f"whose pods are away from a {name} to the repair's end"
        )
    else:
        doubt = f"and the driver's image does not say whether a {name} evicts it, as before Operator v26.7"
        yield from _untolerated(essential, TAINT, Severity.UNKNOWN, doubt)


def _leaving(action: RepairAction, facts: NodeFacts) -> tuple[list[Operand], bool]:
    """The operands whose pods are deleted in this step, and whether that is certain."""
    managed = [each for each in facts.operands if each.managed]
    if action is RepairAction.REIMAGE:  # the Node may be deleted, and all its pods with it
        return facts.operands, True
    if action is RepairAction.RESET:
        return [each for each in managed if each.component in GPU_CLIENTS], True
    if action is RepairAction.REBOOT and (driver := facts.operand(Component.DRIVER)):
        evicts = operator.evicts_operands_at_boot(driver)
        if evicts is False:
            return [each for each in managed if each.component is Component.DRA_DRIVER], True
        return [each for each in managed if each.component is not Component.DRIVER], evicts is True
    return [], True


def _untolerated(operands: Iterable[Operand], taint: Taint, severity: Severity, effect: str) -> Iterator[Finding]:
    """One finding for each place where the toleration must be added."""
    by_place: dict[str, list[Operand]] = {}
    for operand in operands:
        if not operand.tolerates(taint):
            by_place.setdefault(tolerations_place(operand).format(operand.key), []).append(operand)
    for place, lacking in by_place.items():
        what = f"the taint {taint.key} is not tolerated by {some([each.key for each in lacking])}, {effect}"
        remedy = f"add {{key: {taint.key}, operator: Exists}} to {place}"
        yield Finding(Need.TOLERATION, severity, what, remedy, lacking[0])


def tolerations_place(operand: Operand) -> TolerationsPlace:
    if operand.component is Component.NFD:
        return TolerationsPlace.NFD
    if operand.component is Component.DRIVER and "/nvidia-gpu-driver-" in operand.key:
        return TolerationsPlace.DRIVER
    if operand.managed and operand.component is not Component.CLIENT:
        return TolerationsPlace.OPERATOR
    return TolerationsPlace.DAEMON_SET
