"""Commands about the cluster and its nodes."""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from importlib.metadata import version as package_version

from controllers.actions import nodes as actions
from controllers.actions.outcome import ActionOutcome
from controllers.api.maintenance import maintenance_of
from controllers.api.names import LIVENESS, REAL_NODES
from controllers.cli.adding import AddCommand
from controllers.cli.output import printable, show, show_outcome
from controllers.health.diagnosis import acceptance
from controllers.kube.client import Client, Query
from controllers.kube.errors import ApiError, KubeError
from controllers.kube.identity import whoami as whoami
from controllers.kube.objects import Node
from controllers.kube.resources import NODES, PODS, Resource, T
from controllers.nodes.inventory.devices import NodeDevices, devices_by_node
from controllers.nodes.inventory.dra import ONLY_NVIDIA, RESOURCE_CLAIMS, RESOURCE_SLICES
from controllers.nodes.inventory.usage import NodeUsage, display_name, fleet_usage
from controllers.nodes.liveness.heartbeat import Liveness
from controllers.nvidia.hardware import gpu_count
from controllers.util.words import some


def commands(add: AddCommand) -> None:
    add(nodes, "list nodes with their GPUs")
    add(usage, "show who holds each node's GPUs")
    add(version, "show the versions of gpucloud and of the cluster")
    closer = add(cordon, "keep new work off a node")
    closer.add_argument("--reason", default="")
    for sub in (closer, add(uncordon, "let a node take work again")):
        sub.add_argument("node", metavar="NODE")


def connect(args: Namespace) -> Client:
    return Client.connect(args.kubeconfig, args.context)


def report(args: Namespace, outcome: ActionOutcome) -> None:
    show_outcome(args.output, outcome.target, outcome.message, outcome.warnings)


def _devices(client: Client, *, claims: bool) -> dict[str, NodeDevices]:
    slices = _if_allowed(client, RESOURCE_SLICES, ONLY_NVIDIA)
    return devices_by_node(slices, _if_allowed(client, RESOURCE_CLAIMS) if claims else None) if slices else {}


def _if_allowed(client: Client, resource: Resource[T], selectors: Query | None = None) -> list[T] | None:
    try:
        return client.list(resource, selectors=selectors)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        if error.code == 403:
            print(f"gpuctl: {resource.plural} may not be listed, so what DRA has is not counted", file=sys.stderr)
        return None


def nodes(args: Namespace) -> None:
    client = connect(args)
    rows = [
        {
            "name": each.node.name,
            "gpus": each.hardware.cards if each.devices and not each.has_plugin else gpu_count(each.node),
            "arch": each.node.status.node_info.architecture,
            "os": each.node.status.node_info.operating_system,
            "kubelet": each.node.status.node_info.kubelet_version,
            **_unhealthy_state(each.node),
        }
        for each in fleet_usage(client.list(NODES, selectors=REAL_NODES), (), _devices(client, claims=False))
    ]
    lines = [([row[key] for key in ("name", "gpus", "arch", "os", "kubelet")], row.get("state")) for row in rows]
    show(args.output, rows, *_with_states(("NAME", "GPUS", "ARCH", "OS", "KUBELET"), lines))


def _unhealthy_state(node: Node) -> dict[str, str]:
    """The node's recorded liveness, or its Ready condition, or what it is kept out for. Empty for a healthy node."""
    state = node.metadata.annotations.get(LIVENESS) or ("" if node.ready == "True" else "NotReady")
    state = state or ("InMaintenance" if maintenance_of(node) else "")
    state = state or ("InAcceptance" if acceptance.is_tainted(node) else "")
    return {"state": state} if state else {}


def _with_states(
    header: Sequence[str], lines: Sequence[tuple[Sequence[object], object]]
) -> tuple[Sequence[str], Sequence[Sequence[object]]]:
    """Add a STATE column while some node is unhealthy. It comes last, so that the other columns keep their places."""
    if not any(state for _, state in lines):
        return header, [line for line, _ in lines]
    return (*header, "STATE"), [[*line, state or "Ready"] for line, state in lines]


def read_usage(client: Client) -> list[NodeUsage]:
    unfinished = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    return fleet_usage(
        client.list(NODES, selectors=REAL_NODES), client.list(PODS, selectors=unfinished), _devices(client, claims=True)
    )


def usage(args: Namespace) -> None:
    usages = read_usage(connect(args))
    header = ("NODE", "SHARING", "CARDS", "RESOURCE", "UNIT", "ALLOCATABLE", "IN USE", "FREE", "HOLDERS")
    rows = [each.row() | _unhealthy_state(each.node) for each in usages]
    states = zip(usages, (row.get("state") for row in rows), strict=True)
    lines = [(line, state) for each, state in states for line in _lines(each, dead=state == Liveness.DEAD)]
    show(args.output, rows, *_with_states(header, lines))


def _lines(usage: NodeUsage, *, dead: bool) -> Iterator[list[object]]:
    node: list[object] = [usage.node.name, usage.hardware.sharing, usage.hardware.cards]
    if not usage.resources():  # such as a node whose device plugin is not running
        yield [*node, "", "", 0, 0, 0, ""]
    for resource, figures in usage.resources().items():
        holders = [
            f"{display_name(each.pod)} ({each.units or 'shared'})"
            for each in usage.holders
            if each.resource == resource
        ]
        yield [
            *node,
            resource,
            usage.unit(resource),
            figures["allocatable"],
            figures["inUse"],
            "" if dead else figures["free"],
            some(holders),
        ]


def version(args: Namespace) -> None:
    data: dict[str, str | None] = {"gpucloud": package_version("gpucloud"), "kubernetes": None}
    try:
        data["kubernetes"] = Client(connect(args).connection, timeout=5).server_version()
    except KubeError as error:
        print(f"gpuctl: {printable(error)}", file=sys.stderr)
    show(args.output, data, (), data.items())


def cordon(args: Namespace) -> None:
    client = connect(args)
    report(args, actions.cordon(client, args.node, args.reason, whoami(client)))


def uncordon(args: Namespace) -> None:
    report(args, actions.uncordon(connect(args), args.node, "", ""))
