"""etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback and without root."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from controllers.kube.client import Client
from controllers.kube.errors import KubeError
from controllers.lab.controlplane import tools
from controllers.lab.controlplane.pki import CertificateAuthority
from controllers.lab.controlplane.ports import LOOPBACK, is_listening, stable_ports
from controllers.lab.controlplane.supervision import Service, Supervisor
from controllers.util.files import write_private

CONTEXT = "gpucloud-lab"
# At their default rates these clear 9 new nodes and bind 52 pods a second.
CLIENT_FLAGS = ("--kube-api-qps=2000", "--kube-api-burst=4000", "--leader-elect=false", "--secure-port=0")


class ControlPlane:
    """One control plane, with its certificates, ports and data under `directory`."""

    def __init__(self, directory: Path, supervisor: Supervisor, api_server_flags: Sequence[str] = ()) -> None:
        self.directory = directory
        self.bin = tools.fetch(tools.KUBERNETES)
        self.authority = CertificateAuthority(directory / "pki")
        self.ports = stable_ports(
            directory / "ports.json", ("etcd", "etcd-peer", "api", "kubelet", "exporter", "virt-handler")
        )
        self.server = self._url("api")
        self.kubeconfig = directory / "kubeconfig"
        self._supervisor = supervisor
        self._api_server_flags = api_server_flags
        write_private(self.kubeconfig, self.kubeconfig_for("lab-admin", "system:masters", self.server))
        self.client = Client.connect(str(self.kubeconfig))

    def start(self, node_grace_seconds: int = 50) -> None:
        """Start the components.

        A node is marked unreachable after `node_grace_seconds` of silence; Kubernetes's default is 50.
        """
        with self.starting(node_grace_seconds):
            pass

    @contextmanager
    def starting(self, node_grace_seconds: int) -> Iterator[None]:
        """Start the components, and run the block while the API server starts, which takes seconds."""
        self._supervisor.start(self._etcd())
        self._supervisor.launch(api_server := self._api_server())
        yield
        self._supervisor.wait_until_ready(api_server.name)
        self._supervisor.start(self._controller_manager(node_grace_seconds), self._scheduler())

    def _url(self, port: str) -> str:
        return f"https://{LOOPBACK}:{self.ports[port]}"

    def _serves(self, path: str) -> bool:
        try:
            self.client.read(path)
        except KubeError:
            return False
        return True

    def _etcd(self) -> Service:
        certificate, key = self.authority.issue("etcd")
        # Without client certificates, any local user could rewrite the cluster.
        tls = {"cert-file": certificate, "key-file": key, "trusted-ca-file": self.authority.certificate}
        tls_flags = [f"--{side}{flag}={path}" for side in ("", "peer-") for flag, path in tls.items()]
        argv = [
            f"{self.bin}/etcd",
            f"--data-dir={self.directory}/etcd",
            f"--listen-client-urls={self._url('etcd')}",
            f"--advertise-client-urls={self._url('etcd')}",
            f"--listen-peer-urls={self._url('etcd-peer')}",
            f"--initial-advertise-peer-urls={self._url('etcd-peer')}",
            f"--initial-cluster=default={self._url('etcd-peer')}",
            "--client-cert-auth",
            "--peer-client-cert-auth",
            *tls_flags,
            # The API server's caches learn from these how far etcd has come. Each wakes a watch for every kind.
            "--experimental-watch-progress-notify-interval=5s",
            # Even a lone member waits up to an election timeout before it serves.
            "--heartbeat-interval=100",
            "--election-timeout=500",
            "--logger=zap",
            "--log-level=warn",
        ]
        return Service("etcd", argv, lambda: is_listening(self.ports["etcd"]))

    def _api_server(self) -> Service:
        ca = self.authority.certificate
        (certificate, key) = self.authority.issue("kube-apiserver")
        accounts = self.authority.key("service-accounts")
        argv = [
            f"{self.bin}/kube-apiserver",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.ports['api']}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={ca}",
            "--authorization-mode=Node,RBAC",
            "--enable-bootstrap-token-auth",
            f"--etcd-servers={self._url('etcd')}",
            f"--etcd-cafile={ca}",
            f"--etcd-certfile={certificate}",
            f"--etcd-keyfile={key}",
            f"--kubelet-certificate-authority={ca}",
            f"--kubelet-client-certificate={certificate}",
            f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={accounts}",
            f"--service-account-signing-key-file={accounts}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
            "--shutdown-watch-termination-grace-period=1s",
            *self._api_server_flags,
        ]
        return Service("kube-apiserver", argv, lambda: self._serves("/readyz"), stop_seconds=3)

    def _controller_manager(self, node_grace_seconds: int) -> Service:
        argv = [
            f"{self.bin}/kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--node-monitor-grace-period={node_grace_seconds}s",
            f"--root-ca-file={self.authority.certificate}",
            f"--service-account-private-key-file={self.authority.key('service-accounts')}",
            f"--cluster-signing-cert-file={self.authority.certificate}",
            f"--cluster-signing-key-file={self.authority.key('ca')}",
            "--controllers=*,bootstrapsigner,tokencleaner",
            f"--flex-volume-plugin-dir={self.directory}/volume-plugins",  # it creates this, by default under /usr
            *CLIENT_FLAGS,
        ]
        # No pod is accepted until its namespace has this account.
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        return Service("kube-controller-manager", argv, lambda: self._serves(account), stop_seconds=1)

    def _scheduler(self) -> Service:
        argv = [f"{self.bin}/kube-scheduler", f"--kubeconfig={self.kubeconfig}", *CLIENT_FLAGS]
        return Service("kube-scheduler", argv, stop_seconds=1)

    def kubeconfig_for(self, name: str, group: str, server: str) -> str:
        def data(path: Path) -> str:
            return base64.b64encode(path.read_bytes()).decode()

        certificate, key = self.authority.issue(name, group)
        cluster = {"server": server, "certificate-authority-data": data(self.authority.certificate)}
        user = {"client-certificate-data": data(certificate), "client-key-data": data(key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": CONTEXT, "user": user}],
        }
        return yaml.safe_dump(config)
