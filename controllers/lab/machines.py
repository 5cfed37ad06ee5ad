"""The process that runs all the lab's simulators, and the function that starts it.

Its arguments are the lab's directory and its `RunSettings` as JSON. It begins once its input has ended.
"""

import gc
import logging
import os
import shutil
import sys
import threading
from functools import partial
from pathlib import Path

import msgspec

from controllers.config import Config
from controllers.kube.client import Client
from controllers.kube.controller import Ticker
from controllers.kube.resources import NODES
from controllers.lab import link_speeds
from controllers.lab.controlplane.components import ControlPlane
from controllers.lab.controlplane.pki import CertificateAuthority
from controllers.lab.controlplane.ports import is_listening
from controllers.lab.controlplane.supervision import Service, Supervisor
from controllers.lab.demo import calendar_demo, check_demo, fault_demo, job_demo, team_data, vm_demo
from controllers.lab.demo import overflow_demo as cloud_demo
from controllers.lab.fleets import LabFleet, LabMachine, parse_fleet
from controllers.lab.simulators.cloud.joining import allow_joining
from controllers.lab.simulators.cloud.service import LabCloud
from controllers.lab.simulators.faults.injector import FaultInjector, publish_faults
from controllers.lab.simulators.faults.reimage import reimage, reimage_server
from controllers.lab.simulators.faults.repairs import create_repair_namespace
from controllers.lab.simulators.kubelet.controller import SMALL_FLEET, Kubelets
from controllers.lab.simulators.kubelet.process_runtime import ProcessRuntime
from controllers.lab.simulators.kubelet.registration import SIMULATED_ONLY, Preset, register
from controllers.lab.simulators.kubelet.server import kubelet_server
from controllers.lab.simulators.kubevirt.controller import KubeVirtSimulator, install_kubevirt
from controllers.lab.simulators.kubevirt.servers import handler_server, webhook_server
from controllers.lab.simulators.kubevirt.transfer import LINK
from controllers.lab.simulators.nvidia.controller import NvidiaOperands
from controllers.lab.simulators.nvidia.dcgm_exporter import DcgmExporters, url_template
from controllers.lab.simulators.nvidia.gpu_operator import install_operator
from controllers.lab.simulators.nvidia.operands import OPERATED
from controllers.lab.simulators.training.reporters import FakeReporters
from controllers.util.files import write_private

SERVICE = "machines"
REIMAGE_URL = "LAB_REIMAGE_URL"  # in the environment, because other users can read a command line
SMALL_FLEET_SETTINGS = {
    "GPUCLOUD_USAGE_SECONDS": "3",
    "GPUCLOUD_OVERFLOW_SECONDS": "1",
    "GPUCLOUD_RETURN_SECONDS": "4",
    "GPUCLOUD_TELEMETRY_SECONDS": "3",
    "GPUCLOUD_IDLE_SECONDS": "15",
    "GPUCLOUD_LASTING_SECONDS": "10",
    "GPUCLOUD_SETTLE_SECONDS": "5",
}


class RunSettings(msgspec.Struct, frozen=True):
    """The settings of one run of the lab, which are not stored."""

    kubelet_port: int
    exporter_port: int
    handler_port: int
    console: str
    run_commands: bool


def stored_fleet(directory: Path) -> LabFleet:
    """The fleet of the last run, or the demo."""
    path = directory / "fleet.json"
    return msgspec.json.decode(path.read_bytes(), type=LabFleet) if path.exists() else parse_fleet("demo")


def sync_topology(client: Client, directory: Path, fleet: LabFleet) -> None:
    """Create the GpuTopology when a fleet with known links first runs. One that was deleted since stays deleted."""
    if not fleet.wired:
        link_speeds.delete_topology(client)
    elif not ((directory / "fleet.json").exists() and stored_fleet(directory).wired):
        link_speeds.create_topology(client)


def machines_service(plane: ControlPlane, console: str, run_commands: bool, webhook: str) -> Service:
    """The simulators, to preload. `webhook` is where they take requests to reimage a machine."""
    ports = plane.ports
    settings = RunSettings(ports["kubelet"], ports["exporter"], ports["virt-handler"], console, run_commands)
    argv = [sys.executable, "-P", "-m", "controllers.lab.machines", str(plane.directory)]
    argv.append(msgspec.json.encode(settings).decode())
    return Service(SERVICE, argv, lambda: is_listening(settings.kubelet_port), {REIMAGE_URL: webhook})


def start_machines(plane: ControlPlane, supervisor: Supervisor, fleet: LabFleet) -> None:
    """Register the fleet, and release its preloaded simulators."""
    sync_topology(plane.client, plane.directory, fleet)
    write_private(plane.directory / "fleet.json", msgspec.json.encode(fleet).decode())
    if fleet.busy:
        job_demo.create_teams(plane.client)
        team_data.create_team_data(plane.client)
    else:
        check_demo.delete_checks(plane.client)
        calendar_demo.delete_plans(plane.client)
    create_repair_namespace(plane.client)
    publish_faults(plane.client)
    install_operator(plane.client)
    install_kubevirt(plane.client)
    allow_joining(plane.client, plane.server, plane.authority.certificate)
    register(plane.client, fleet.machines, plane.ports["kubelet"], partial(_preset, fleet.operated, fleet.busy))
    supervisor.release(SERVICE)
    if fleet.busy:
        check_demo.create_checks(plane.client, plane.client.list(NODES, selectors=SIMULATED_ONLY))


def console_settings(plane: ControlPlane, fleet: LabFleet, webhook: str) -> dict[str, str]:
    """The settings that point the controllers at the simulators."""
    return {
        "GPUCLOUD_REPAIR": "full",
        "GPUCLOUD_REPAIR_IMAGE": "example.invalid/gpucloud/repair:1",
        "GPUCLOUD_BURN_IN_IMAGE": "example.invalid/gpucloud/gpu-burn:1",
        "GPUCLOUD_BURN_IN_SECONDS": "8" if fleet.busy else "3",
        "GPUCLOUD_REIMAGE_WEBHOOK": webhook,
        "GPUCLOUD_CONDEMN_ON_STATE": "true",
        "GPUCLOUD_NODE_CONDITIONS": "KernelDeadlock:fault",
        "GPUCLOUD_HISTORY_DAYS": "90",
        "GPUCLOUD_FINISHED_FEED_SECONDS": "3600",
        "GPUCLOUD_EXEC_NAMESPACES": "*",
        "GPUCLOUD_SAVE_LOGS": "true",
        "GPUCLOUD_SAVED_LOG_STREAMS": "128",  # each costs the simulated kubelets a thread
        "GPUCLOUD_SHARING_TIMEOUT": "30",
        "GPUCLOUD_MIG_TIMEOUT": "45",
        "GPUCLOUD_DCGM_URL": url_template(plane.ports["exporter"]),
        "GPUCLOUD_KUBEVIRT_METRICS": url_template(plane.ports["virt-handler"]),
        "GPUCLOUD_MIGRATION_SECONDS": "0.25",
        "GPUCLOUD_MIGRATION_LINK": LINK,
        **(SMALL_FLEET_SETTINGS if len(fleet.machines) <= SMALL_FLEET else {}),
        **(fault_demo.SETTINGS if fleet.busy else {}),
    }


def _preset(operated: set[str], demo: bool, machine: LabMachine) -> Preset:
    labels = {OPERATED: "true"} if machine.name in operated else {}
    return Preset(labels, check_demo.annotations_of(machine), check_demo.taints_of(machine)) if demo else Preset(labels)


def main(directory: Path, settings: RunSettings) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    gc.freeze()  # the modules
    sys.stdin.read()
    client = Client.connect(str(directory / "kubeconfig"))
    kubelets = Kubelets(client, ProcessRuntime(client, directory / "pods", settings.run_commands), agents=True)
    injector = FaultInjector(client, kubelets)
    kubelets.start()
    injector.start()
    NvidiaOperands(client, kubelets, Config.from_environment(os.environ).device_plugin_config).start()
    kubevirt = KubeVirtSimulator(client)
    authority = CertificateAuthority(directory / "pki")
    kubevirt.start()
    shutil.rmtree(directory / "cloud", ignore_errors=True)
    cloud = LabCloud(settings.kubelet_port, directory / "cloud" if settings.run_commands else None)
    cloud.publish(client)
    servers = [
        cloud,
        DcgmExporters(kubelets, settings.exporter_port),
        handler_server(kubevirt, settings.handler_port),
        webhook_server(client, authority),
    ]
    if webhook := os.environ.get(REIMAGE_URL):
        servers.append(reimage_server(webhook, partial(reimage, client)))
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    busy = stored_fleet(directory).busy
    FakeReporters(client, kubelets, settings.console, lively=busy).start()
    if busy:
        Ticker("demo", job_demo.TICK_SECONDS, job_demo.JobDemo(client).tick).start()
        Ticker("vm-demo", vm_demo.TICK_SECONDS, vm_demo.VmDemo(client).tick).start()
        Ticker("tug-of-war", cloud_demo.TICK_SECONDS, cloud_demo.OverflowDemo(client).tick).start()
        Ticker("calendar-demo", calendar_demo.TICK_SECONDS, calendar_demo.CalendarDemo(client).tick).start()
        spares = partial(check_demo.release_spares, client, kubelets.nodes.store)
        Ticker("check-demo", check_demo.TICK_SECONDS, spares).start()
        fault_demo.FaultDemo(client, kubelets, injector).start()
    kubelet_server(kubelets, authority, settings.kubelet_port).serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=RunSettings))
