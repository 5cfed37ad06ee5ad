"""What Daphne serves: `python -m dashboard.web dashboard.asgi:application`."""

import os

import django
from channels.routing import ProtocolTypeRouter

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
django.setup(set_prefix=False)

from dashboard.artifacts.transfers import ChunkLimitingHandler  # noqa: E402 (these need the models loaded)
from dashboard.core.connections import hub  # noqa: E402
from dashboard.socket_routes import serve_socket  # noqa: E402

hub()  # so that the first request finds the feeds already mirrored
application = ProtocolTypeRouter({"http": ChunkLimitingHandler(), "websocket": serve_socket})
