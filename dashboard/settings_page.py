"""`python -m dashboard.settings_page` writes the manual's page of settings from their declarations.

With `--check` it writes nothing, and exits 1 if the page differs from what it would write.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path

from controllers.agent.settings import AgentSettings
from controllers.config import Config, LabSettings
from controllers.telemetry.settings import TelemetrySettings
from controllers.util.generated import ROOT, markdown_table, write_or_check
from controllers.util.settings import DeclaredSetting, Settings, declared_settings
from dashboard.auth.oidc_settings import OidcSettings
from dashboard.config import ConsoleSettings, LauncherSettings

PAGE = Path("docs/reference/settings.md")
COMMAND = "python -m dashboard.settings_page"

INTRODUCTION = """\
# Settings

Settings change how an installation behaves. Each is an environment variable, named `GPUCLOUD_` and the name below.
For example, this lets repairs cordon faulty machines, and makes the log JSON:

    GPUCLOUD_REPAIR=cordon GPUCLOUD_LOG_FORMAT=json gpucloud up

With [Helm](../installing/helm.md), put them under `settings` without the prefix, as in `settings: {REPAIR: cordon}`.

An empty variable counts as unset. A wrong value stops `up` with a message that names it. Times are in seconds, unless
the name gives another unit."""


@dataclass(frozen=True)
class Section:
    """A heading of the page. It lists a group's settings from the field `first` up to the next section's first."""

    title: str
    group: type[Settings]
    first: str
    introduction: str


SECTIONS = (
    Section(
        "State and login links",
        LauncherSettings,
        "state",
        "These tell the `gpucloud` command which installation is meant.",
    ),
    Section(
        "Console",
        ConsoleSettings,
        "database_url",
        "The Helm page explains [Redis's URL](../installing/helm.md#redis), "
        "[proxies](../installing/helm.md#the-proxy) and [probes](../installing/helm.md#probes), and the page on "
        "access explains [the limits](../installing/access.md#limits). In this section and the next three, the value "
        "`$NAME` stands for that of `GPUCLOUD_NAME`, so no value of your own can begin with `$`.",
    ),
    Section(
        "Exec and port-forward",
        ConsoleSettings,
        "exec_namespaces",
        "These turn on and bound [`gpuctl exec` and `port-forward`](../jobs/exec.md) through the console.",
    ),
    Section(
        "Rewind",
        ConsoleSettings,
        "record_hours",
        "These bound the record that [Rewind](../operating/walls.md#rewind) plays.",
    ),
    Section(
        "Job history",
        ConsoleSettings,
        "history_days",
        "These say [how long jobs are kept](../jobs/history.md#retention).",
    ),
    Section("Artifacts", ConsoleSettings, "artifacts", "These belong to [the artifact store](../jobs/artifacts.md)."),
    Section("Saved logs", ConsoleSettings, "save_logs", "These turn on and bound [saved logs](../jobs/logs.md)."),
    Section(
        "Single sign-on",
        OidcSettings,
        "issuer",
        "These set up [logins through OpenID Connect](../installing/access.md#single-sign-on).",
    ),
    Section(
        "Controllers",
        Config,
        "lease_seconds",
        "See [probes](../installing/helm.md#probes), [restarts](../jobs/jobs.md#restarts), [reports from "
        "training](../jobs/training.md) and [ageing](../jobs/scheduling.md#backfill-and-ageing).",
    ),
    Section(
        "Liveness",
        Config,
        "liveness",
        "These decide [when a silent node is Suspect or Dead](../operating/nodes.md#liveness).",
    ),
    Section(
        "Fleet health", Config, "fault_window", "These decide [what is blamed for a fault](../operating/health.md)."
    ),
    Section(
        "Repairs",
        Config,
        "repair",
        "These say what [repairs](../operating/repairs.md) may do, and how long each step may take.",
    ),
    Section("Maintenance", Config, "maintenance_commands", "These say what a maintenance may run on its nodes."),
    Section(
        "Sharing",
        Config,
        "device_plugin_config",
        "These belong to [sharing GPUs](../operating/sharing.md), where a change may have to "
        "[wait](../operating/sharing.md#waiting). `gpuctl share` reads the first two as well.",
    ),
    Section(
        "Autoscaling", Config, "autoscale", "These let waiting work [ask for new nodes](../operating/autoscaling.md)."
    ),
    Section(
        "Overflow", Config, "overflow_seconds", "These belong to [running pods at providers](../operating/capacity.md)."
    ),
    Section("Usage and sites", Config, "site", "These belong to [the usage ledger](../operating/usage.md)."),
    Section(
        "Telemetry",
        TelemetrySettings,
        "telemetry",
        "These say where [the GPUs' readings](../operating/telemetry.md) come from.",
    ),
    Section(
        "Virtual machines",
        TelemetrySettings,
        "kubevirt_metrics",
        "These say where [the metrics of migrations](../operating/vms.md#metrics) come from. They are read through "
        "`PROMETHEUS_URL` too.",
    ),
    Section(
        "Node agent",
        AgentSettings,
        "node",
        "Each of these is also a flag of [the agent](../installing/agent.md), which overrides it: "
        "`AGENT_LEASE_SECONDS` is `--lease-seconds`. `gpuctl signals` reads `XID_CLASSES` too.",
    ),
    Section(
        "Lab and tests",
        LabSettings,
        "cache",
        "[The lab](../installing/lab.md) reads the settings in the table. The tests read two more. `SAMPLES` names a "
        "directory of public traces and node samples, and tests that need it skip without it. `CHROMIUM` names the "
        "browser. Its default is `chromium-headless-shell` or `chromium` on the path, and otherwise Playwright's.",
    ),
)


def page() -> str:
    blocks = [INTRODUCTION]
    for section in SECTIONS:
        table = markdown_table(("Name", "Default", "Values", "Meaning"), map(_row, _settings_of(section)))
        blocks += [f"## {section.title}", section.introduction, table]
    blocks.append(f"<!-- Generated from the settings' declarations by `{COMMAND}`. Do not edit. -->")
    return "\n\n".join(blocks) + "\n"


def _settings_of(section: Section) -> list[DeclaredSetting]:
    others = {each.first for each in SECTIONS if each.group is section.group and each is not section}
    rest = dropwhile(lambda each: each.field != section.first, declared_settings(section.group).values())
    return list(takewhile(lambda each: each.field not in others, rest))


def _row(setting: DeclaredSetting) -> list[str]:
    values = ", ".join(f"`{choice}`" for choice in setting.choices) or setting.expected
    return [f"`{setting.name}`", setting.default_in_words, values, setting.marker.description]


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> int:
    return write_or_check(COMMAND, argv, {root / PAGE: page()})


if __name__ == "__main__":
    sys.exit(main())
