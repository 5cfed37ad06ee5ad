"""The text messages between gpuctl and the console. The client sends a request, and the console `Ready` and `End`."""

import re
from typing import Annotated

from msgspec import Meta, Struct, json

ACTIONS = EXEC, PORT_FORWARD = "exec", "port-forward"
SOCKET_PATH = re.compile(rf"/ws/v1/jobs/(?P<key>[^/]+/[^/]+)/(?P<action>{'|'.join(ACTIONS)})")
MOST_MESSAGE_BYTES = 64 * 1024
MOST_COMMAND_BYTES = 32 * 1024  # as JSON
MOST_PORTS = 32
MOST_CONNECTIONS = 64  # of one port-forward at a time


class WorkerRequest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    rank: Annotated[int, Meta(ge=0)] = 0


class ExecRequest(WorkerRequest, frozen=True):
    command: Annotated[tuple[str, ...], Meta(min_length=1)]
    stdin: bool = False
    tty: bool = False

    def __post_init__(self) -> None:
        """Raises ValueError, which the console's decoder reports as it does any other mistake."""
        try:
            size = len(json.encode(self.command))
        except UnicodeEncodeError:
            raise ValueError("the command is not valid UTF-8") from None
        if size > MOST_COMMAND_BYTES:
            raise ValueError(
                f"the command is longer than {MOST_COMMAND_BYTES // 1024} KiB; pipe a script to `-i -- sh`"
            )


class ForwardRequest(WorkerRequest, frozen=True):
    ports: Annotated[tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(min_length=1, max_length=MOST_PORTS)]


class Ready(Struct, frozen=True, tag="ready"):
    pod: str


class End(Struct, frozen=True, tag="end"):
    error: str = ""
    code: int = 200  # as in HTTP
