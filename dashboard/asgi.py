"""What Daphne serves: `daphne dashboard.asgi:application`."""

import os

from channels.routing import ProtocolTypeRouter
from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
http = get_asgi_application()

from dashboard.connections import hub  # noqa: E402
from dashboard.consumers import sockets  # noqa: E402 (it needs the models loaded)

hub()  # so that the first request finds the feeds already mirrored
application = ProtocolTypeRouter({"http": http, "websocket": sockets})
