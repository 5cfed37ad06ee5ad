"""Reads the end of one worker's log from the API server, within a limit of bytes and of time."""

import time
from dataclasses import dataclass

from controllers.api.worker_container import telling_container
from controllers.kube.client import Client, Query
from controllers.kube.errors import KubeError
from controllers.kube.objects import Pod
from controllers.kube.resources import PODS

LOGS_AT_ONCE = 16  # of one gang
REQUEST_SECONDS = 2.0
LOG_BYTES = 2**20
MOST_LINES = 2000
FEWEST_LINES = 400  # enough for the tracebacks of eight ranks, and torchrun's report
GANG_LINES = 128_000  # a larger gang has fewer lines read of each log
SHORT_TAILS = (100, 10, 1)
_NO_LOG = b"unable to retrieve container logs"  # a kubelet sends this in place of the log, with status 200


@dataclass(frozen=True)
class Tail:
    text: str  # with the kubelet's timestamps
    whole: bool  # it was not shortened to fit the limit of bytes


def read_tail(client: Client, pod: Pod, workers: int) -> Tail | None:
    """The last lines of a pod in a gang of this size, or None if they cannot be read.

    `limitBytes` cuts off the end, which is what matters. So a tail that is too long is asked for shorter.
    """
    most = max(FEWEST_LINES, min(MOST_LINES, GANG_LINES // workers))
    for lines in (most, *SHORT_TAILS):
        if (data := _request(client, pod, lines)) is None or data.startswith(_NO_LOG):
            break
        if len(data) < LOG_BYTES:
            return Tail(data.decode(errors="replace"), whole=lines == most)
    return None


def _request(client: Client, pod: Pod, lines: int) -> bytes | None:
    container = telling_container(pod)
    query: Query = {"container": container, "timestamps": "true", "tailLines": lines, "limitBytes": LOG_BYTES}
    deadline = time.monotonic() + REQUEST_SECONDS
    data = bytearray()
    try:
        for chunk in client.stream(f"{PODS.path(pod.key)}/log", query, REQUEST_SECONDS):
            data += chunk
            if len(data) >= LOG_BYTES:
                break
            if time.monotonic() > deadline:
                return None
    except KubeError:
        return None
    return bytes(data)
