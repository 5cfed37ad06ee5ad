"""The HTTPS server that stands for every kubelet, to which the API server comes for logs, exec and port-forward."""

import select
import socket
import ssl
import sys
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, parse_qsl, urlsplit

from controllers.lab.controlplane.pki import CertificateAuthority
from controllers.lab.controlplane.ports import LOOPBACK
from controllers.lab.simulators.kubelet import port_forward
from controllers.lab.simulators.kubelet.controller import Kubelets
from controllers.lab.simulators.kubelet.exec_processes import ExecProcesses
from controllers.lab.simulators.kubelet.logs import LogQuery, real_log, simulated_log
from controllers.lab.simulators.kubelet.pods import LabPod
from controllers.lab.simulators.kubelet.remote_command import serve_exec
from controllers.lab.simulators.programs.checks import run_of

SIMULATED = "this pod is only simulated, so it has no process; start the lab with --run-commands, and give it a command"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024  # it stands for every kubelet, and a gang's logs are all asked for at once


def kubelet_server(kubelets: Kubelets, authority: CertificateAuthority, port: int) -> ThreadingHTTPServer:
    execs = ExecProcesses()

    class Handler(BaseHTTPRequestHandler):
        connection: ssl.SSLSocket
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            _, route, *rest = url.path.split("/")
            known = route in ("containerLogs", "exec", "portForward")
            pod = kubelets.pods.store.get("/".join(rest[:2])) if known else None
            if pod is None or not kubelets.reachable_node(pod.spec.node_name):
                self.send_error(503 if pod else 404)
                return
            with suppress(OSError):
                if route == "containerLogs":
                    self._send_log(pod, dict(parse_qsl(url.query)))
                else:
                    self._stream(pod, route, "".join(rest[2:]), parse_qs(url.query, keep_blank_values=True))

        do_POST = do_GET

        def _send_log(self, pod: LabPod, query: dict[str, str]) -> None:
            self.send_response(200)
            self.end_headers()
            left = int(query.get("limitBytes", sys.maxsize))
            log = real_log if pod.status.executed or run_of(pod) else simulated_log
            hung_up = select.poll()  # a client sends nothing more, and a silent log has no write that would fail
            hung_up.register(self.connection, select.POLLIN)
            for data in log(kubelets, pod, LogQuery.parse(query)):
                self.wfile.write(data[:left])
                if (left := left - len(data)) <= 0 or hung_up.poll(0):
                    return

        def _stream(self, pod: LabPod, route: str, name: str, query: dict[str, list[str]]) -> None:
            container = kubelets.commands.of(pod)
            key = self.headers["Sec-WebSocket-Key"]
            if pod.status.phase == "Running" and not pod.status.executed:
                self._refuse(400, SIMULATED)
            elif not (container and container.running) or name not in ("", pod.main.name):
                self._refuse(500, f'container not found ("{name or pod.main.name}")')
            elif route == "exec" and not key and query.get("command"):
                serve_exec(self.connection, query, partial(execs.start, container))
            elif route == "portForward" and (not key or "".join(query.get("port", ",")).isdecimal()):

                def dial(port: int) -> socket.socket:
                    return port_forward.dial_own_port(execs.all_in(container), port)

                if key:
                    port_forward.serve_websocket(self.connection, key, pod.key, int(query["port"][0]), dial)
                else:
                    port_forward.serve_spdy(self.connection, pod.key, dial)
            else:
                self._refuse(400, "the lab takes a command over v5.channel.k8s.io or SPDY, and one port a websocket")

        def _refuse(self, code: int, cause: str) -> None:
            """In plain text, which the API server passes on."""
            self.send_response(code)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(cause.encode())))
            self.end_headers()
            self.wfile.write(cause.encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(*authority.issue("kubelet"))
    server = _Server((LOOPBACK, port), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return server
