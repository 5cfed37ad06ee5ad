"""The settings of the controllers and of the lab. `controllers.util.settings` loads them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from msgspec import Meta, json

from controllers.api import names
from controllers.api.signal_settings import ConditionMapping, GradeOverrides, parse_conditions, parse_grades
from controllers.util.settings import PREFIX, Setting, SettingError, Settings

__all__ = [
    "AGEING_SECONDS",
    "DEFAULT_CODE_IMAGE",
    "PREFIX",
    "AgentLeaseNamespace",
    "Config",
    "InstallationId",
    "LabSettings",
    "Seconds",
    "SettingError",
]

AGEING_SECONDS = 600.0
DEFAULT_CODE_IMAGE = "python:3.12-slim"

Seconds = Annotated[float, Meta(gt=0, le=30 * 86400, description="seconds, above 0 and up to 30 days")]
Interval = Annotated[float, Meta(ge=0.1, le=600)]
FaultCount = Annotated[int, Meta(ge=1, le=16)]  # a FaultLog keeps more than this of each kind
Phi = Annotated[float, Meta(gt=0, le=1000)]
HttpUrl = Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$", description="an http or https URL")]
NodeAllowance = Annotated[
    str,
    Meta(
        pattern=r"^(\d{1,6}|(100|\d{1,2}(\.\d{1,3})?) ?%)$",
        description="a number of nodes, such as 2, or a share of the GPU nodes, such as 5%",
    ),
]
ConfigMapKey = Annotated[
    str, Meta(pattern=r"^[a-z0-9][-a-z0-9]*/[a-z0-9][-a-z0-9.]*$", description="a ConfigMap as NAMESPACE/NAME")
]
LabelValues = Annotated[
    str,
    Meta(
        pattern=r"^[\w./-]+=[\w.-]+(,[\w.-]+)*$",
        description="a node label and its values, such as karpenter.k8s.aws/instance-gpu-name=l4,h100",
    ),
]
SiteName = Annotated[
    str, Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$", description="lower-case letters, digits and dashes")
]


def _namespace(text: str) -> str:
    if not names.is_namespace_name(text):
        raise ValueError(f"{text!r} is not a valid namespace name")
    return text


NamedValues = tuple[tuple[str, str], ...]
_ValueName = Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")]


def _named(value: Any) -> Callable[[str], NamedValues]:
    """A parser of a JSON object whose values have this type. msgspec's errors are ValueErrors."""
    return lambda text: tuple(json.decode(text, type=dict[_ValueName, value]).items())


# Two settings that another group reads as well.
InstallationId = Annotated[
    str,
    Setting(
        "Tells this installation from others that share its cluster or its Redis server.",
        unset="made on first use, in the state directory",
    ),
]
AgentLeaseNamespace = Annotated[
    str,
    Setting(
        "The namespace of the node agents' Leases. Give the agents and the controllers the same one. "
        "Any but the default needs a Role for Leases there.",
        parse=_namespace,
    ),
]


def _zone_name(text: str) -> str:
    if text not in available_timezones() - {"localtime"}:
        raise ValueError(f"{text!r} is not a time zone's name, such as Europe/Berlin or UTC")
    return text


class Config(Settings, frozen=True):
    """The controllers' settings, in the order of the manual's page."""

    installation_id: InstallationId = ""

    # Leader election, watches and jobs.
    lease_seconds: Annotated[
        int,
        Meta(ge=2, le=300),
        Setting("The duration of the leader's Lease, and so about the time that a failover takes."),
    ] = 6
    watch_seconds: Annotated[
        int,
        Meta(ge=3, le=600),
        Setting("How long each watch lasts, and so about the time it takes to notice a hung connection."),
    ] = 10
    stuck_seconds: Annotated[
        float, Meta(ge=1, le=86400), Setting("After this time, a worker's probes count one of its loops as stuck.")
    ] = 120.0
    start_timeout: Annotated[Seconds, Setting("A gang whose pods are not all bound by then is taken down.")] = 60.0
    ready_timeout: Annotated[
        Seconds, Setting("A gang whose pods are not all running by then is taken down. It allows for large images.")
    ] = 1800.0
    signal_wait: Annotated[
        float,
        Meta(ge=0, le=600),
        Setting("How long a job with no restart left waits to hear whether hardware ended its worker."),
    ] = 5.0
    failure_wait: Annotated[
        float,
        Meta(ge=0, le=60),
        Setting(
            "How long a failed gang is left running when its logs do not yet show which worker failed first. "
            "`gpucloud up --run-commands` and the chart's evaluation profile set 5."
        ),
    ] = 0.0
    job_url: Annotated[
        HttpUrl | None,
        Setting(
            "Where pods reach the console, to report progress and to use the artifact store.",
            unset="unset; in the lab, the console's",
            secret=True,
        ),
    ] = None
    code_image: Annotated[
        str,
        Meta(pattern=r"^\S+$", description="an image's name"),
        Setting(
            "The image that fetches a job's code. It needs `python3`, 3.9 or newer. The chart sets gpucloud's own."
        ),
    ] = DEFAULT_CODE_IMAGE
    code_ca_file: Annotated[
        Path | None, Setting("A PEM file of authorities that the fetching of code trusts, for an https `JOB_URL`.")
    ] = None
    ageing_seconds: Annotated[
        float, Meta(ge=0, le=365 * 86400), Setting("After this wait, the scheduler reserves room for a gang.")
    ] = AGEING_SECONDS

    # Node liveness.
    liveness: Annotated[
        Literal["timeout", "phi"],
        Setting("How a silent node is judged: by fixed timeouts, or by a phi accrual failure detector."),
    ] = "timeout"
    suspect_after: Annotated[
        Seconds | None, Setting("The silence after which a node is Suspect.", unset="half of its Lease's duration")
    ] = None
    dead_after: Annotated[
        Seconds | None,
        Setting(
            "The silence after which a node is Dead. It must be more than `SUSPECT_AFTER`.",
            unset="its Lease's duration",
        ),
    ] = None
    phi_suspect: Annotated[Phi, Setting("The phi at which a node is Suspect.")] = 8.0
    phi_dead: Annotated[Phi, Setting("The phi at which a node is Dead. It must be more than `PHI_SUSPECT`.")] = 16.0
    freeze_share: Annotated[
        float,
        Meta(gt=0, le=1),
        Setting(
            "If more than this share of the fleet falls silent at once, liveness freezes and no node is declared Dead."
        ),
    ] = 0.5
    agent_lease_namespace: AgentLeaseNamespace = names.SYSTEM_NAMESPACE

    # Diagnosis.
    fault_window: Annotated[Seconds, Setting("How long a fault counts.")] = 86400.0
    blame_job_machines: Annotated[
        FaultCount, Setting("A job that faults on this many machines is blamed instead of them.")
    ] = 3
    condemn_jobs: Annotated[FaultCount, Setting("A machine on which this many different jobs fault is condemned.")] = 3
    blame_link_machines: Annotated[
        FaultCount, Setting("When this many machines of one domain flap together, the link is blamed.")
    ] = 3
    blame_link_seconds: Annotated[Seconds, Setting("Flaps within this time count as together.")] = 5.0
    condemn_flaps: Annotated[FaultCount, Setting("A machine that flaps alone this many times is condemned.")] = 5
    flap_window: Annotated[Seconds, Setting("How long a lone flap counts.")] = 3600.0
    relapse_window: Annotated[
        Seconds, Setting("A machine that is condemned this soon after a repair begins one rung higher.")
    ] = 86400.0
    condemn_on_state: Annotated[
        bool, Setting("Let passive signals that are faults condemn a machine. Without it, all but a fatal SXid warn.")
    ] = False
    signal_grades: Annotated[
        GradeOverrides,
        Setting("Other grades for single signals, such as `ThermalThrottle=fault,PcieNarrow=off`.", parse=parse_grades),
    ] = ()
    node_conditions: Annotated[
        tuple[ConditionMapping, ...],
        Setting(
            "The Node conditions that are signals, such as `KernelDeadlock:fault,NetworkingReady=False:warning`.",
            parse=parse_conditions,
        ),
    ] = ()
    lasting_seconds: Annotated[
        Seconds,
        Setting("How long throttling, a narrow PCIe link or a fall in allocatable GPUs must last."),
    ] = 600.0
    blame_signal_machines: Annotated[
        Annotated[int, Meta(ge=2, le=100_000)],
        Setting("When this many machines have the same fault together, something that they share is blamed."),
    ] = 3
    blame_signal_seconds: Annotated[Seconds, Setting("Such faults within this time count as together.")] = 900.0
    settle_seconds: Annotated[
        Seconds, Setting("How long such a fault waits for other machines' reports before it condemns its own.")
    ] = 60.0

    # Repairs.
    repair: Annotated[
        Literal["log", "cordon", "full"],
        Setting("Whether a faulty machine is only recorded, also cordoned, or also drained and repaired."),
    ] = "log"
    repair_budget: Annotated[NodeAllowance, Setting("The most machines that are under repair at once.")] = "2"
    cordon_cap: Annotated[
        NodeAllowance | None,
        Setting(
            "The most machines that are cordoned for a repair at once.", unset="10%, and at least the budget plus 2"
        ),
    ] = None
    page_after: Annotated[Seconds, Setting("How long the budget may stay spent before an alert is raised.")] = 900.0
    alert_webhook: Annotated[HttpUrl | None, Setting("Where alerts are sent.", secret=True)] = None
    drain_timeout: Annotated[Seconds, Setting("How long a drain may take.")] = 1800.0
    reset_timeout: Annotated[Seconds, Setting("How long a reset of the GPUs may take.")] = 600.0
    reboot_timeout: Annotated[Seconds, Setting("How long a reboot may take.")] = 1800.0
    reimage_timeout: Annotated[Seconds, Setting("How long a reimage may take.")] = 7200.0
    burn_in_timeout: Annotated[
        Seconds, Setting("How long a burn-in may take beyond `BURN_IN_SECONDS`. It allows for pulling the image.")
    ] = 1800.0
    repair_image: Annotated[str, Setting("The image that runs resets and reboots. It needs `nsenter`.")] = ""
    reset_command: Annotated[
        str, Setting("The command that resets the GPUs, or `none` to skip that rung.", unset="a reset of every GPU")
    ] = ""
    reboot_command: Annotated[str, Setting("The command that reboots, or `none` to skip that rung.")] = (
        "systemctl reboot"
    )
    reimage_webhook: Annotated[HttpUrl | None, Setting("What is called to reimage a machine.", secret=True)] = None
    driver_timeout: Annotated[Seconds, Setting("How long after a rung a burn-in waits for the GPU driver.")] = 600.0
    burn_in_image: Annotated[str, Setting("The burn-in's image. Without it no machine returns by itself.")] = ""
    burn_in_seconds: Annotated[int, Meta(ge=1, le=86400), Setting("How long a burn-in runs.")] = 300
    burn_in_runtime_class: Annotated[
        str, Setting("The burn-in's RuntimeClass.", unset="the one that NVIDIA's pods on the node have")
    ] = ""
    keep_repairs_days: Annotated[
        float, Meta(ge=1, le=3650), Setting("For how many days a finished NodeRepair is kept.")
    ] = 365.0

    # Maintenance.
    maintenance_commands: Annotated[
        NamedValues,
        Meta(description='a JSON object of names and shell commands, such as {"upgrade": "apt-get -y upgrade"}'),
        Setting("The commands that a Maintenance may run as root on its nodes.", parse=_named(str), secret=True),
    ] = ()
    maintenance_webhooks: Annotated[
        NamedValues,
        Meta(description='a JSON object of names and URLs, such as {"firmware": "https://ops.example.com/flash"}'),
        Setting("The webhooks that a Maintenance may call.", parse=_named(HttpUrl), secret=True),
    ] = ()
    maintenance_timeout: Annotated[
        Seconds, Setting("How long a maintenance's command, or the work of its webhook, may take on one node.")
    ] = 7200.0

    # Sharing GPUs.
    device_plugin_config: Annotated[ConfigMapKey, Setting("The ConfigMap that the device plugin reads.")] = (
        "kube-system/nvidia-device-plugin-config"
    )
    mig_config: Annotated[
        ConfigMapKey | None, Setting("The ConfigMap that the MIG managers read.", unset="through the GPU Operator")
    ] = None
    sharing_timeout: Annotated[Seconds, Setting("How long a node may take to advertise a change of sharing.")] = 300.0
    mig_timeout: Annotated[Seconds, Setting("The same for a MIG layout. It allows for a reboot.")] = 1200.0
    undo_timeout: Annotated[Seconds, Setting("How long an undo waits for a node's GPUs before it is given up.")] = (
        86400.0
    )
    config_delay: Annotated[
        Seconds, Setting("How long a changed ConfigMap takes to reach NVIDIA's pod on the node.")
    ] = 10.0

    # Autoscaling.
    autoscale: Annotated[
        Literal["off", "placeholders", "provisioning-request"],
        Setting("How waiting work asks the cluster's autoscaler for nodes."),
    ] = "off"
    autoscale_models: Annotated[
        LabelValues | None, Setting("The autoscaler's label for the GPU model, and the models on offer.")
    ] = None
    autoscale_gpus: Annotated[int, Meta(ge=1, le=100_000), Setting("The most GPUs that are asked for at one time.")] = (
        128
    )
    autoscale_after: Annotated[float, Meta(ge=0, le=86400), Setting("How long work waits before it asks.")] = 15.0
    autoscale_timeout: Annotated[Seconds, Setting("How long a request stands.")] = 1800.0
    autoscale_pause: Annotated[
        Seconds,
        Setting(
            "The pause before the same request is made again. Keep it above the autoscaler's delay for scaling down."
        ),
    ] = 900.0
    autoscale_seconds: Annotated[Interval, Setting("The time between two looks at the waiting work.")] = 5.0

    # Overflow.
    overflow_seconds: Annotated[Interval, Setting("The time between two listings of each provider.")] = 5.0
    overflow_timeout: Annotated[Seconds, Setting("How long work may take to start at a provider.")] = 900.0
    overflow_cap: Annotated[
        Annotated[float, Meta(ge=0, le=1e12)] | None,
        Setting("The most that the pods at all providers may cost in an hour. Machines are not priced."),
    ] = None
    return_seconds: Annotated[
        Seconds, Setting("How long the cluster must have had room before pods return from a provider.")
    ] = 60.0

    # Usage and sites.
    site: Annotated[SiteName, Setting("This installation's name among sites that exchange usage.")] = "local"
    site_seconds: Annotated[
        float, Meta(ge=0.1, le=15), Setting("The time between two exchanges with each other site.")
    ] = 5.0
    usage_seconds: Annotated[
        float, Meta(ge=0.2, le=600), Setting("The time between two updates of the usage ledger.")
    ] = 30.0
    usage_time_zone: Annotated[
        str,
        Setting(
            "The time zone whose midnights end the ledger's days and months, such as `Europe/Berlin`.",
            parse=_zone_name,
        ),
    ] = "UTC"

    def validate(self) -> None:
        if self.suspect_after and self.dead_after and self.suspect_after >= self.dead_after:
            raise SettingError(f"{PREFIX}SUSPECT_AFTER must be less than {PREFIX}DEAD_AFTER")
        if self.phi_suspect >= self.phi_dead:
            raise SettingError(f"{PREFIX}PHI_SUSPECT must be less than {PREFIX}PHI_DEAD")


class LabSettings(Settings, frozen=True):
    """Where the lab's programs come from, and where they are kept."""

    cache: Annotated[Path | None, Setting("Where fetched programs are kept.", unset="`~/.cache/gpucloud`")] = None
    conda_channel: Annotated[str, Setting("The conda channel that they come from, or the URL of a mirror.")] = (
        "conda-forge"
    )
