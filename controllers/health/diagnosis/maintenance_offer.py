"""Which actions the workers' settings let a maintenance take. It names commands and webhooks, and holds neither."""

from controllers.api.maintenance import MaintenanceAction
from controllers.api.noderepair import PlannedWork
from controllers.config import PREFIX, Config
from controllers.kube.objects import KubeStruct
from controllers.util.problem import Problem
from controllers.util.words import some


class Offer(KubeStruct, frozen=True):
    image: bool = False  # there is one to run commands on the host with
    reboot: bool = False
    commands: tuple[str, ...] = ()
    webhooks: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Config) -> "Offer":
        image = bool(config.repair_image)
        return cls(
            image,
            image and config.reboot_command.strip().lower() != "none",
            tuple(name for name, _ in config.maintenance_commands),
            tuple(name for name, _ in config.maintenance_webhooks),
        )

    def lacks(self, work: PlannedWork) -> Problem | None:
        """The setting that this work needs and has not got."""
        if work.action is MaintenanceAction.WEBHOOK and work.webhook not in self.webhooks:
            return Problem("spec.webhook", _unknown(work.webhook, "MAINTENANCE_WEBHOOKS", self.webhooks))
        if work.action is MaintenanceAction.COMMAND and work.command not in self.commands:
            return Problem("spec.command", _unknown(work.command, "MAINTENANCE_COMMANDS", self.commands))
        if work.is_privileged and not self.image:
            return Problem("spec.action", f"{work.action} needs {PREFIX}REPAIR_IMAGE, which is not set")
        if (work.action is MaintenanceAction.REBOOT or work.then_reboot) and not self.reboot:
            return Problem("spec.action", f"no node can be rebooted, since {PREFIX}REBOOT_COMMAND is none")
        return None


def _unknown(name: str, setting: str, known: tuple[str, ...]) -> str:
    return f"{name} is not in {PREFIX}{setting}, which " + (f"has {some(known, 10)}" if known else "is not set")
