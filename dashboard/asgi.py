"""What Daphne serves: `python -m dashboard.web dashboard.asgi:application`."""

import os
from typing import Any

import django
from channels.routing import ProtocolTypeRouter

from controllers.streaming.messages import SOCKET_PATH

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
django.setup(set_prefix=False)

from dashboard.artifacts.transfers import ChunkLimitingHandler  # noqa: E402 (these need the models loaded)
from dashboard.core.connections import hub  # noqa: E402
from dashboard.feeds.consumers import sockets as feed_sockets  # noqa: E402
from dashboard.streaming import consumers as streaming  # noqa: E402


async def sockets(scope: dict[str, Any], *channel: Any) -> None:
    await (streaming.serve if SOCKET_PATH.fullmatch(scope["path"]) else feed_sockets)(scope, *channel)


hub()  # so that the first request finds the feeds already mirrored
application = ProtocolTypeRouter({"http": ChunkLimitingHandler(), "websocket": sockets})
