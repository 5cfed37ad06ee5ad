"""`gpuctl notifications`, `destinations` and `deliveries`. These talk to the console, and need no cluster."""

from argparse import Namespace
from typing import Any
from urllib.parse import quote

from controllers.actions.outcome import Refused
from controllers.cli.adding import AddCommand
from controllers.cli.output import show
from controllers.client.client import Client

NO_EVENTS = "none"


def commands(add: AddCommand) -> None:
    sub = add(notifications, "show or choose the events of your jobs that the console tells you of")
    sub.add_argument("--events", metavar="LIST", help=f"choose these, such as failed,stalled,succeeded, or {NO_EVENTS}")
    sub = add(destinations, "list where the console sends notifications, and whether each works")
    sub.add_argument("--test", metavar="NAME", help="send this destination a test message")
    sub = add(deliveries, "list the newest notifications of the console, and what became of each")
    sub.add_argument("--state", choices=("waiting", "sent", "failed"))
    sub.add_argument("--destination", metavar="NAME")


def notifications(args: Namespace) -> None:
    if args.events is None:
        answer = Client().api.get("/notifications")
    else:
        events = [] if args.events == NO_EVENTS else [each.strip() for each in args.events.split(",")]
        answer = Client().api.post("/notifications", {"events": events})
    where = ",".join(_route(each) for each in answer["destinations"]) or "nowhere: no destination serves you"
    rows = ([event, *(("yes", where) if event in answer["events"] else ("no", ""))] for event in answer["choices"])
    show(args.output, answer, ("EVENT", "WANTED", "SENT TO"), rows)


def _route(destination: dict[str, Any]) -> str:
    name = str(destination["name"])
    return f"{name} ({destination['address'] or 'you have no address'})" if destination["service"] == "email" else name


def destinations(args: Namespace) -> None:
    if args.test is not None:
        name = quote(args.test, safe="", errors="replace")
        answer = Client().api.post(f"/notifications/destinations/{name}/test", {})
        if not answer["sent"]:
            raise Refused(answer["message"])
        return show(args.output, answer, (), [[answer["message"]]])
    listed = Client().api.get("/notifications/destinations")["destinations"]
    rows = (
        [each["name"], each["service"], ",".join(each["namespaces"]), each["state"], each["waiting"], each["error"]]
        for each in listed
    )
    return show(args.output, listed, ("NAME", "SERVICE", "TEAMS", "STATE", "WAITING", "ERROR"), rows)


def deliveries(args: Namespace) -> None:
    listed = Client().api.get("/notifications/deliveries", state=args.state, destination=args.destination)["deliveries"]
    keys = ("title", "destination", "recipient", "state", "tries", "error")
    rows = ([f"{each['queuedAt'][:19]}Z", *(each[key] for key in keys)] for each in listed)
    show(args.output, listed, ("QUEUED", "EVENT", *(key.upper() for key in keys[1:])), rows)
