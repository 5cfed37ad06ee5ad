"""The privileged Jobs that run a step on a node. A step's Job has a fixed name, so it is created once."""

from typing import Any

from controllers.api import names
from controllers.api.noderepair import NODE_REPAIRS, NodeRepair, RepairAction
from controllers.config import Config
from controllers.nvidia.gpu_access import GpuAccess, with_all_gpus

KEPT_SECONDS = 7 * 86400  # for the logs
ON_THE_HOST = ["nsenter", "--target", "1", "--mount", "--uts", "--ipc", "--net", "--pid", "--", "sh", "-c"]
# A kubelet that went down before it had recorded the container would start it again after the boot.
_SAME_BOOT = '[ "$(cat /proc/sys/kernel/random/boot_id)" = "$GPUCLOUD_BOOT_ID" ]'
ONLY_THIS_BOOT = f"{_SAME_BOOT} || exit 0\n"
FAIL_AFTER_A_BOOT = f'{_SAME_BOOT} || {{ echo "the node has rebooted meanwhile"; exit 1; }}\n'
# The GPU Operator keeps its driver under /run. The persistence daemon holds the GPUs open, which makes a reset fail.
RESET = """\
smi=nvidia-smi
[ -x /run/nvidia/driver/usr/bin/nvidia-smi ] && smi="chroot /run/nvidia/driver nvidia-smi"
was=$($smi --query-gpu=persistence_mode --format=csv,noheader)
$smi -pm 0 >/dev/null
$smi --gpu-reset
code=$?
case $was in *Enabled*) $smi -pm 1 >/dev/null ;; esac
exit $code
"""


def seconds_for(action: RepairAction, config: Config) -> float:
    """How long a step with this action may take."""
    return {
        RepairAction.BURN_IN: config.burn_in_seconds + config.burn_in_timeout,
        RepairAction.RESET: config.reset_timeout,
        RepairAction.REBOOT: config.reboot_timeout,
        RepairAction.REIMAGE: config.reimage_timeout,
        RepairAction.COMMAND: config.maintenance_timeout,
        RepairAction.WEBHOOK: config.maintenance_timeout,
    }[action]


def job_name(repair: NodeRepair) -> str:
    """The name of the Job of the repair's last step. It is also a label's value, so it has at most 63 characters."""
    steps = repair.status.steps
    node = repair.spec.node.replace(".", "-")[:36].rstrip("-")
    return f"{node}-{repair.metadata.uid[:8]}-{len(steps)}-{steps[-1].action.lower()}"


def job(repair: NodeRepair, config: Config, access: GpuAccess) -> dict[str, Any]:
    """The manifest of the Job of the repair's last step. `access` is a burn-in's way to the GPUs."""
    step = repair.status.steps[-1]
    name = job_name(repair)
    labels = {names.REPAIR_ACTION: step.action.value, names.REPAIR_STEP: name}
    if step.action is RepairAction.BURN_IN:
        expected = ["--expect-gpus", str(repair.status.cards)] if repair.status.cards else []
        image = config.burn_in_image
        command = ["gpu_burn", "--seconds", str(config.burn_in_seconds), *expected]
        variables = {}
        own: dict[str, Any] = {"terminationGracePeriodSeconds": 1}  # a cancelled repair returns the machine at once
    else:
        script = _script(repair, step.action, config)
        # The kubelet reads $(NAME) and $$ in a command as its own syntax.
        image = config.repair_image
        command = [*ON_THE_HOST, script.replace("$", "$$")]
        variables = {"NVIDIA_VISIBLE_DEVICES": "void", "GPUCLOUD_BOOT_ID": step.boot_id}
        if step.action is RepairAction.COMMAND:
            variables["GPUCLOUD_NODE"] = repair.spec.node
        own = {"hostPID": True}
    container = {
        "name": "main",
        "image": image,
        "command": command,
        "env": [{"name": key, "value": value} for key, value in variables.items()],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = {
        "nodeName": repair.spec.node,
        "restartPolicy": "Never",
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "containers": [container],
        **own,
    }
    # A mesh that injects into every namespace would keep the pod running after its command has ended.
    template = {"metadata": {"labels": {**labels, "sidecar.istio.io/inject": "false"}}, "spec": pod}
    if step.action is RepairAction.BURN_IN:
        template = with_all_gpus(template, repair.spec.node, access)
    meta = repair.metadata
    owner = {"apiVersion": NODE_REPAIRS.api_version, "kind": NODE_REPAIRS.kind, "name": meta.name, "uid": meta.uid}
    return {
        "metadata": {"namespace": names.REPAIR_NAMESPACE, "name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "backoffLimit": 0,
            "podReplacementPolicy": "Failed",
            # The controller's own deadline comes first. This one is for when no controller runs.
            "activeDeadlineSeconds": round(seconds_for(step.action, config)) + 60,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": template,
        },
    }


def _script(repair: NodeRepair, action: RepairAction, config: Config) -> str:
    if action is RepairAction.COMMAND and (work := repair.spec.maintenance):
        return FAIL_AFTER_A_BOOT + dict(config.maintenance_commands)[work.command]
    return config.reset_command or RESET if action is RepairAction.RESET else ONLY_THIS_BOOT + config.reboot_command
