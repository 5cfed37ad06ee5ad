"""What Daphne serves: `python -m dashboard.web dashboard.asgi:application`."""

import os
from importlib import import_module

import django
from channels.routing import ProtocolTypeRouter
from django.conf import settings

from controllers.util import garbage

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "dashboard.settings")
with garbage.loading():
    django.setup(set_prefix=False)

    from dashboard.artifacts.transfers import ChunkLimitingHandler  # these need the models loaded
    from dashboard.core.connections import hub
    from dashboard.socket_routes import serve_socket

    import_module(settings.ROOT_URLCONF)  # or the first request would wait for it

hub()  # so that the first request finds the feeds already mirrored
application = ProtocolTypeRouter({"http": ChunkLimitingHandler(), "websocket": serve_socket})
