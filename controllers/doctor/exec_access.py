"""Asks whether the web servers may exec and port-forward. That right is theirs, and not the worker's."""

from collections.abc import Collection

from controllers.doctor.requests import review_rights
from controllers.doctor.rights import exec_rights
from controllers.doctor.snapshot import ExecAccess, Unread, WorkerProfile
from controllers.kube.client import Client


def review_exec(client: Client, web: WorkerProfile, namespaces: Collection[str]) -> ExecAccess:
    """`web` has the web servers' identity."""
    wanted = exec_rights(namespaces) if web.exists else []
    held = review_rights(client, web, wanted, "the web servers'") if wanted else {}
    if isinstance(held, Unread):
        return ExecAccess(tuple(namespaces), unread=held.what)
    return ExecAccess(tuple(namespaces), tuple(right for right in wanted if not held[right]))
