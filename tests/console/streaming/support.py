"""A worker that only the API server knows of, and a client of the console's sockets in this process."""

import json
from contextlib import asynccontextmanager

from channels.testing import WebsocketCommunicator

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.jobs import pods
from controllers.kube.resources import PODS
from dashboard.models import Token
from dashboard.socket_routes import serve_socket
from tests.support.builders import admitted

PATIENCE = 60
REQUESTS = {"exec": {"command": ["echo", "a b"]}, "port-forward": {"ports": [8888]}}


def running_job(team, owner, name="train"):
    """Its pod says that it runs, on no node. So a port-forward opens, and the API server answers an exec with 400."""
    team.submit(name)
    job = team.kube.patch(GPU_JOBS, team.key(name), {"metadata": {"annotations": {names.SUBMITTED_BY: owner}}})
    job = team.kube.write_status(GPU_JOBS, job, admitted(job, "nowhere").status)
    pod = team.kube.create(PODS, pods.pod(job, 0))
    team.kube.patch(PODS, pod.key, {"status": {"phase": "Running"}}, "status")
    return job


def bearer(user):
    return {"authorization": f"Bearer {Token(user=user, name='laptop').issue()}"}


@asynccontextmanager
async def session(key, action, headers, request=None):
    """Yields the socket and the console's first answer, which is None if it refused the handshake."""
    given = [(name.encode(), value.encode()) for name, value in {"host": "127.0.0.1", **headers}.items()]
    peer = WebsocketCommunicator(serve_socket, f"/ws/v1/jobs/{key}/{action}", given)
    accepted, _ = await peer.connect(PATIENCE)
    if accepted:
        await peer.send_to(request or json.dumps(REQUESTS[action]))
    try:
        yield peer, await peer.receive_json_from(PATIENCE) if accepted else None
    finally:
        await peer.disconnect(timeout=PATIENCE)


async def socket_outcome(key, action, headers):
    """As the matrix of permissions words it."""
    async with session(key, action, headers) as (_, answer):
        return answer.get("code", 200) if answer else "log in"
