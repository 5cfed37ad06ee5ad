"""What a job's owner is told about its idle GPUs. Events, notifications, the status and gpuctl use the same words."""

from datetime import UTC, datetime

from controllers.api.idle import IdleNotice, IdleState
from controllers.kube.clock import parse_timestamp
from controllers.util.words import count, duration


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def finding(notice: IdleNotice) -> str:
    """Such as `its 8 GPUs had been idle for 2 h`."""
    which = "its GPU" if notice.held == 1 else f"its {count(notice.held, 'GPU')}"
    some = f"{notice.gpus:,} of " if notice.gpus < notice.held else ""
    return f"{some}{which} had been idle for {duration(parse_timestamp(notice.at) - parse_timestamp(notice.since))}"


def suspension_cause(notice: IdleNotice) -> str:
    """It follows the words `it is suspended`."""
    who = notice.by or "its queue's idle policy"
    return f"by {who}, because {finding(notice)}"


def describe(key: str, notice: IdleNotice) -> str:
    """What has happened to the job, and what its owner can do about it."""
    if notice.state is IdleState.SUSPENDED:
        return f"it was suspended {suspension_cause(notice)}; resume it on its page, or with `gpuctl resume-job {key}`"
    keep = f'choose "Keep it" on its page, or run `gpuctl keep {key}`'
    if not notice.suspend_at:
        return f"{notice.by} noticed that {finding(notice)}; stop it if you have finished, or else {keep}"
    at = parse_timestamp(notice.suspend_at)
    when = f"at {moment(at)}, {duration(at - parse_timestamp(notice.at))} after this warning"
    return f"{finding(notice)}, so it will be suspended {when}; to prevent that, use a GPU, {keep}"
