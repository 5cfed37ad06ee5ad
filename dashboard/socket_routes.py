"""Every websocket of the console. The permission test reads this table, as it reads the URLconf."""

import re
from typing import Any

from controllers.streaming.messages import SOCKET_PATH
from dashboard.feeds import consumers as feeds
from dashboard.streaming import consumers as streaming

# The first that matches the whole path serves it. The feeds' consumer refuses a path that names no feed.
ROUTES = {SOCKET_PATH: streaming.serve, re.compile(".*", re.DOTALL): feeds.sockets}


async def serve_socket(scope: dict[str, Any], *channel: Any) -> None:
    serve = next(serve for pattern, serve in ROUTES.items() if pattern.fullmatch(scope["path"]))
    await serve(scope, *channel)
