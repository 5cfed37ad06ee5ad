"""`gpuctl agent`. Its flags are declared in `controllers.agent.settings`."""

import logging
import signal
import sys
import threading
from argparse import Namespace
from contextlib import suppress

from controllers.actions.outcome import Refused
from controllers.agent.settings import AgentSettings
from controllers.cli.adding import AddCommand
from controllers.cli.setting_flags import add_setting_flag
from controllers.kube.client import Client
from controllers.kube.connection import Connection
from controllers.kube.errors import KubeError, NotFound
from controllers.kube.resources import NODES
from controllers.util.settings import SettingError, declared_settings

REQUEST_SECONDS = 5.0


def commands(add: AddCommand) -> None:
    sub = add(agent, "run on a GPU node: renew its Lease and report the faults in its kernel log")
    for setting in declared_settings(AgentSettings).values():
        add_setting_flag(sub, setting)


def agent(args: Namespace) -> None:
    if sys.platform != "linux":
        raise Refused("the agent runs only on Linux; `gpuctl signals FILE` reads a saved log anywhere")
    from controllers.agent.runner import Agent

    client = Client(Connection(args.kubeconfig, args.context), timeout=REQUEST_SECONDS)
    # An agent must start during an outage, so only a clear answer stops it.
    with suppress(KubeError):
        try:
            client.get(NODES, args.node)
        except NotFound as error:
            if error.reason == "NotFound":
                raise Refused(f"the cluster has no node {args.node}: name this machine's with --node") from None
    settings = AgentSettings(**{name: getattr(args, name) for name in declared_settings(AgentSettings)})
    try:
        running = Agent(client, settings)
    except OSError as error:
        raise Refused(f"cannot use {error.filename}: {error.strerror}") from None
    except SettingError as error:
        raise Refused(str(error)) from None

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    stopped = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopped.set())
    running.start()
    logging.getLogger(__name__).info("following %s for the node %s", args.log, args.node)
    stopped.wait()
    running.stop()
