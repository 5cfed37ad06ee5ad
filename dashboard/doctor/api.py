"""The route of the doctor's report."""

from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpRequest
from ninja import Router

from controllers.actions.outcome import Refused
from controllers.doctor.exec_access import review_exec
from controllers.doctor.findings import Judged
from controllers.doctor.snapshot import WorkerProfile
from dashboard.core import actions, database
from dashboard.core.worker_calls import NO_ANSWER, WorkerCall
from dashboard.doctor.tasks import examine_cluster

REPORT_SECONDS = 100  # gpuctl waits for 120

router = Router()


@router.get("/doctor", summary="Which features will work on the cluster, and what to change for the others")
def doctor(request: HttpRequest) -> dict[str, Any]:
    # The report maps what the workers may do, and each one costs the API server a list of all nodes.
    actions.require_operator("see the doctor's report")(request, "")
    database.release()
    call = WorkerCall(examine_cluster, _own_exec_access()) if settings.EXEC_NAMESPACES else WorkerCall(examine_cluster)
    call.reply(settings.PREVIEW_SECONDS)  # it has started
    reply = call.reply(REPORT_SECONDS)
    if "problem" in reply:
        raise Refused(reply["problem"], NO_ANSWER)
    return reply


def _own_exec_access() -> object:
    """A worker may not ask for another account's rights, but this server may ask for its own."""
    with actions.kube_client() as client:
        itself = WorkerProfile(Judged("", ""), is_caller=True)
        return msgspec.to_builtins(review_exec(client, itself, settings.EXEC_NAMESPACES))
