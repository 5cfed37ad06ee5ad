"""Fails when the console gains a method of a route, or a socket, that no test of permissions knows."""

import re
from collections import defaultdict

from django.urls import resolve

from controllers.streaming.messages import SOCKET_PATH
from dashboard.api import api
from dashboard.feeds import consumers as feeds
from dashboard.socket_routes import ROUTES
from dashboard.streaming import consumers as streaming
from tests.console.auth.test_permissions import MATRIX


def test_the_matrix_covers_every_method_of_the_api():
    """The URLconf has one pattern for all the methods of a path."""
    calls = (call.format_map(defaultdict(lambda: 1)).partition("?")[0].split() for _, call, _ in MATRIX)
    tried = {(method, re.sub(r"<[^>]+>", "{}", f"/{resolve(path).route}")) for method, path in calls}
    paths = api.get_openapi_schema()["paths"]
    served = {(method.upper(), re.sub(r"\{[^}]+\}", "{}", path)) for path in paths for method in paths[path]}
    assert ("POST", "/api/v1/jobs/{}/{}/requeue") in served
    assert served - tried == set()


def test_every_socket_is_a_session_or_a_feed():
    """test_permissions.py tries every kind of session with every role, and feeds/test_sockets.py every feed."""
    served = [(pattern.pattern, serve) for pattern, serve in ROUTES.items()]
    assert served == [(SOCKET_PATH.pattern, streaming.serve), (".*", feeds.sockets)]
