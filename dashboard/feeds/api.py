"""The route that gives a feed's snapshot over plain HTTP."""

from django.http import HttpRequest, HttpResponse
from ninja import Router

from controllers.actions.outcome import Refused
from dashboard.auth.access import rights_of
from dashboard.auth.displays import display_of
from dashboard.core import connections
from dashboard.feeds.registry import all_feeds
from dashboard.rewind import playback

router = Router()


@router.get("/feeds/{name}", summary="A feed's snapshot, now or `at` a time; with `key`, one row of it")
def feed(request: HttpRequest, name: str, key: str = "", at: str = "", brief: bool = False) -> HttpResponse:
    if name not in all_feeds():
        raise Refused(f"there is no feed {name}; the feeds are {', '.join(all_feeds())}", 404)
    if (display := display_of(request)) and (at or not display.reads(name)):
        raise Refused(f"the display {display.name} may not read {'the past' if at else name}", 403)
    reads_logs = rights_of(request.user).reads_logs_in
    if at:
        text = playback.snapshot(name, key, playback.parse_time(at), reads_logs, brief)
    else:
        text = connections.hub().snapshot(name, key, reads_logs, brief)
    return HttpResponse(text, content_type="application/json")
