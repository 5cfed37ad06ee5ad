"""The features that the doctor judges, in the groups and the order in which people see them."""

from collections.abc import Iterable
from enum import StrEnum


class Feature(StrEnum):
    INSTALLATION = "installation"
    INVENTORY = "inventory"
    TOPOLOGY = "topology"
    TELEMETRY = "telemetry"
    VMS = "vms"
    JOBS = "jobs"
    EXEC = "exec"
    AUTOSCALING = "autoscaling"
    OVERFLOW = "overflow"
    POOLS = "pools"
    SITES = "sites"
    FAULTS = "faults"
    COUNTERS = "counters"
    CHECKS = "checks"
    ACCEPTANCE = "acceptance"
    CORDON = "cordon"
    DRAIN = "drain"
    RESET = "reset"
    REBOOT = "reboot"
    REIMAGE = "reimage"
    BURN_IN = "burn-in"
    TIME_SLICING = "time-slicing"
    MPS = "mps"
    MIG = "mig"


GROUPS = {
    "fleet": {
        Feature.INSTALLATION: "Installation",
        Feature.INVENTORY: "Inventory",
        Feature.TOPOLOGY: "Topology",
        Feature.TELEMETRY: "Telemetry",
        Feature.VMS: "Virtual machines",
    },
    "scheduling": {
        Feature.JOBS: "Jobs",
        Feature.EXEC: "Exec and port-forward",
        Feature.AUTOSCALING: "Autoscaling",
        Feature.OVERFLOW: "Overflow",
        Feature.POOLS: "Machine pools",
        Feature.SITES: "Shared quotas",
    },
    "health": {
        Feature.FAULTS: "Kernel log signals",
        Feature.COUNTERS: "Counter signals",
        Feature.CHECKS: "Active checks",
        Feature.ACCEPTANCE: "Acceptance",
    },
    "repairs": {
        Feature.CORDON: "Cordon",
        Feature.DRAIN: "Drain",
        Feature.RESET: "Reset",
        Feature.REBOOT: "Reboot",
        Feature.REIMAGE: "Reimage",
        Feature.BURN_IN: "Burn-in",
    },
    "sharing": {Feature.TIME_SLICING: "Time-slicing", Feature.MPS: "MPS", Feature.MIG: "MIG"},
}
NAMES = (*GROUPS, *Feature)

REPAIRS = tuple(GROUPS["repairs"])
SHARING = tuple(GROUPS["sharing"])
CHECKING = (Feature.CHECKS, Feature.ACCEPTANCE)
# These only read the cluster, so they work where nothing of gpucloud's is installed.
WATCHING = (Feature.INSTALLATION, Feature.INVENTORY, Feature.TOPOLOGY, Feature.TELEMETRY, Feature.VMS)
WRITING = tuple(each for each in Feature if each not in WATCHING)


def named(names: Iterable[str]) -> set[Feature]:
    """The features that these names of features and of groups stand for."""
    return {each for name in names for each in GROUPS.get(name) or [Feature(name)]}
