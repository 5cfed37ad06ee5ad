"""The rule on `gpuctl exec` and `port-forward` through the console."""

from collections.abc import Iterator

from controllers.doctor import remedies
from controllers.doctor.features import Feature
from controllers.doctor.findings import Off, State, Statement, findings
from controllers.doctor.rights import in_words
from controllers.doctor.rules.installation import granting, version_of
from controllers.doctor.snapshot import Snapshot, Unread
from controllers.doctor.workers import ASK_THE_WORKER, EXEC_VARIABLE
from controllers.util.words import some

NEEDS_CREATE = (1, 35)  # until then, a websocket needs only `get`


def rights(snapshot: Snapshot) -> Iterator[Statement]:
    access, worker = snapshot.exec_access, snapshot.worker
    if access.unread:
        raise Unread(access.unread, ASK_THE_WORKER)
    everywhere = "*" in access.namespaces
    where = "every namespace" if everywhere else some(access.namespaces or ["the namespaces that you choose"])
    yield from findings(Feature.EXEC, State.WORKS, f"a shell or a port can be opened in the jobs of {where}")
    in_chart = remedies.optional_rights(worker, "exec", everywhere or list(access.namespaces) or ["NAMESPACE"])
    if not access.namespaces:
        by_setting = f"set {EXEC_VARIABLE}", remedies.settings(worker, EXEC_NAMESPACES="NAMESPACE")
        yield Off([Feature.EXEC], *(in_chart if worker.in_pod else by_setting), is_default=True)
    needs_create = (version_of(snapshot) or NEEDS_CREATE) >= NEEDS_CREATE
    if any(needs_create or right.verb != "create" for right in access.lacking):
        what = f"the web servers may not {some(in_words(access.lacking))}"
        remedy = in_chart if worker.in_pod else granting(worker, access.lacking)
        yield from findings(Feature.EXEC, State.BLOCKED, what, *remedy)
