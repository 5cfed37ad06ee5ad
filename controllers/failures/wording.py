"""A cause in words, for messages and the command line. static/js/failures/cause.js has the same titles for pages."""

from controllers.api.workload import Attempt, CauseKind

TITLES: dict[str, str] = {
    CauseKind.CODE: "The job's code failed",
    CauseKind.HOST_MEMORY: "Out of host memory",
    CauseKind.GPU_MEMORY: "Out of GPU memory",
    CauseKind.IMAGE: "The image could not run the job",
    CauseKind.CONFIGURATION: "The job's configuration stopped it",
    CauseKind.HARDWARE: "A machine failed or needed repair",
    CauseKind.PREEMPTION: "Its place was taken away",
    CauseKind.MAINTENANCE: "Planned maintenance stopped it",
    CauseKind.UNKNOWN: "The cause is unknown",
}


def title_of(kind: str) -> str:
    """A later release may have stored a kind that this one does not know."""
    return TITLES.get(kind, TITLES[CauseKind.UNKNOWN])


def describe_cause(attempt: Attempt, *, with_log_text: bool) -> str:
    """Why the attempt ended, in one line. It is empty while the attempt runs.

    An attempt that succeeded has no cause, and nor has one that an earlier release or its CRD stored.
    """
    what = attempt.public_message
    if with_log_text and attempt.last_line:
        what = attempt.message if attempt.reason == "WorkerFailed" else f"{what}: {attempt.last_line}"
    return f"{title_of(attempt.cause.kind)}: {what}" if attempt.cause else what
