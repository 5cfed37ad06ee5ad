import base64
import json
import os
import shutil
import sys
import threading
import time
from contextlib import suppress

import pytest
import yaml

from controllers.kube import upstream
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.kube.connection import Connection
from controllers.kube.credentials import RELOAD_SECONDS, load_credentials
from controllers.kube.errors import ApiError, CredentialsError, NotLeader, Unreachable
from controllers.kube.resources import NODES
from controllers.lab.controlplane.pki import CertificateAuthority
from tests.kube.support import FakeClock, token_of, who, write_kubeconfig
from tests.support.waiting import until

EXEC_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = f"""#!{sys.executable}
import pathlib, sys, time
here = pathlib.Path(sys.argv[0]).parent
(here / "started").touch()
while (here / "hold").exists():
    time.sleep(0.01)
print((here / "answer").read_text())
"""


@pytest.fixture(autouse=True)
def _no_cluster_of_this_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def kubeconfig(plane, tmp_path):
    return lambda user, **cluster: write_kubeconfig(plane, tmp_path / "config", user, **cluster)


@pytest.fixture
def token(kube, namespace):
    return lambda account: token_of(kube, namespace, account)


def account(client):
    return who(client).rpartition(":")[2]


def plugin(directory, **status):
    """A user whose plugin lies in `directory` and answers with `status`."""
    (directory / "answer").write_text(json.dumps({"apiVersion": EXEC_VERSION, "kind": "Any", "status": status}))
    (directory / "plugin").write_text(PLUGIN)
    (directory / "plugin").chmod(0o700)
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin"}}


def certificate_user(plane, directory, name):
    for path in plane.authority.issue(name):
        shutil.copy(path, directory)
    return {"client-certificate": f"{name}.crt", "client-key": f"{name}.key"}


def test_certificate_files_are_found_beside_the_kubeconfig(plane, kubeconfig, tmp_path):
    assert who(Client.connect(kubeconfig(certificate_user(plane, tmp_path, "ada")))) == "ada"


def test_a_rotated_token_file_is_read_again_on_a_timer(kubeconfig, token, tmp_path):
    (tmp_path / "token").write_text(token("first") + "\n")
    clock = FakeClock()
    client = Client(Connection(kubeconfig({"tokenFile": "token", "token": "superseded"}), clock=clock))
    (tmp_path / "token").write_text(token("second"))
    assert account(client) == "first"
    clock.now += RELOAD_SECONDS
    assert account(client) == "second"


def test_a_reload_opens_new_connections_only_for_new_certificates(kubeconfig, token, plane, proxy, tmp_path):
    (tmp_path / "token").write_text(token("first"))
    user, server, clock = {"tokenFile": "token"}, f"https://127.0.0.1:{proxy.port}", FakeClock()
    client = Client(Connection(kubeconfig(user, server=server), clock=clock))
    assert account(client) == "first"
    (tmp_path / "token").write_text(token("second"))
    clock.now += RELOAD_SECONDS
    assert (account(client), proxy.connections) == ("second", 1)
    bundle = base64.b64encode(plane.authority.certificate.read_bytes() * 2).decode()
    kubeconfig(user, server=server, **{"certificate-authority-data": bundle})
    clock.now += RELOAD_SECONDS
    assert (account(client), proxy.connections) == ("second", 2)


def test_a_401_reads_the_token_file_again_and_never_looks_like_an_empty_cluster(kubeconfig, token, tmp_path):
    (tmp_path / "token").write_text("expired")
    client = Client(Connection(kubeconfig({"tokenFile": "token"}), clock=FakeClock()))
    with pytest.raises(ApiError, match="401 Unauthorized"):
        client.list(NODES)
    (tmp_path / "token").write_text(token("renewed"))
    assert account(client) == "renewed"


@pytest.mark.parametrize("spoil", [lambda path: path.unlink(), lambda path: path.write_text("\n")])
def test_a_token_file_caught_in_mid_rotation_leaves_the_old_token_in_use(kubeconfig, token, tmp_path, spoil):
    (tmp_path / "token").write_text(token("first"))
    clock = FakeClock()
    client = Client(Connection(kubeconfig({"tokenFile": "token"}), clock=clock))
    spoil(tmp_path / "token")
    clock.now += RELOAD_SECONDS
    assert account(client) == "first"


def test_the_guard_on_a_write_is_asked_again_after_a_wait_for_credentials(kubeconfig):
    leading = [True, False]

    def check():
        if not leading.pop(0):
            raise NotLeader

    with pytest.raises(NotLeader):
        who(Client(Connection(kubeconfig({"token": "expired"})), before_write=check))


def test_a_plugin_is_run_again_before_its_token_expires(kubeconfig, token, tmp_path):
    user = plugin(tmp_path, token=token("first"), expirationTimestamp=format_timestamp(time.time() + 500))
    clock = FakeClock()
    client = Client(Connection(kubeconfig(user), clock=clock))
    plugin(tmp_path, token=token("second"))
    clock.now = 100
    assert account(client) == "first"
    clock.now = 450
    assert account(client) == "second"


def test_a_plugin_may_answer_with_a_certificate(plane, kubeconfig, tmp_path):
    certificate, key = (path.read_text() for path in plane.authority.issue("grace"))
    user = plugin(tmp_path, clientCertificateData=certificate, clientKeyData=key)
    assert who(Client.connect(kubeconfig(user))) == "grace"


def test_a_plugin_that_waits_for_a_login_holds_up_no_other_thread(kubeconfig, token, tmp_path):
    clock = FakeClock()
    client = Client(Connection(kubeconfig(plugin(tmp_path, token=token("first"))), clock=clock))
    (tmp_path / "started").unlink()
    (tmp_path / "hold").touch()
    clock.now, answers = 1000, []
    threads = [threading.Thread(target=lambda: answers.append(account(client))) for _ in range(2)]
    try:
        threads[0].start()
        until(lambda: (tmp_path / "started").exists())
        clock.now = 2000
        threads[1].start()
        assert until(lambda: answers) == ["first"]
    finally:
        (tmp_path / "hold").unlink()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize("form", ["certificate", "plugin"])
def test_several_files_merge_as_in_kubectl_and_none_is_written(plane, kubeconfig, token, tmp_path, monkeypatch, form):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    user = certificate_user(plane, elsewhere, "ada") if form == "certificate" else plugin(elsewhere, token=token("ada"))
    first = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "test", "user": "test", "namespace": "research"}}],
        "users": [{"name": "test", "user": user}],
    }
    (elsewhere / "config").write_text(yaml.safe_dump(first))
    (tmp_path / "empty").touch()
    files = [tmp_path / "missing", tmp_path / "empty", elsewhere / "config", kubeconfig({"token": "shadowed"})]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    client = Client.connect()
    assert account(client) == "ada"
    assert (client.connection.credentials.context, client.connection.credentials.namespace) == ("mine", "research")
    assert (elsewhere / "config").read_text() == yaml.safe_dump(first)


def test_switching_the_current_context_does_not_move_a_running_process(kubeconfig, token, tmp_path):
    clock = FakeClock()
    client = Client(Connection(kubeconfig({"token": token("first")}), clock=clock))
    config = yaml.safe_load((tmp_path / "config").read_text())
    config["users"].append({"name": "other", "user": {"token": token("other")}})
    config["contexts"].append({"name": "other", "context": {"cluster": "test", "user": "other"}})
    (tmp_path / "config").write_text(yaml.safe_dump({**config, "current-context": "other"}))
    clock.now += RELOAD_SECONDS
    assert account(client) == "first"
    assert account(Client.connect(str(tmp_path / "config"))) == "other"


def test_impersonation_in_the_kubeconfig_is_honoured(plane, kubeconfig):
    admin = yaml.safe_load(plane.kubeconfig.read_text())["users"][0]["user"]
    assert who(Client.connect(kubeconfig({**admin, "as": "guest", "as-groups": ["visitors"]}))) == "guest"


def test_in_a_pod_the_service_account_is_used_and_its_rotation_followed(plane, token, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.ports["api"]))
    incluster_config = upstream.module("config.incluster_config")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(plane.authority.certificate))
    (tmp_path / "token").write_text(token("first"))
    (tmp_path / "namespace").write_text("research\n")
    clock = FakeClock()
    client = Client(Connection(clock=clock))
    assert (account(client), client.connection.credentials.namespace) == ("first", "research")
    (tmp_path / "token").write_text(token("second"))
    clock.now += RELOAD_SECONDS
    assert account(client) == "second"
    with pytest.raises(CredentialsError, match="no kubeconfig at"):
        load_credentials(str(tmp_path / "mistyped"))


def test_a_proxy_from_the_environment_is_not_used_for_loopback(plane, proxy, monkeypatch):
    proxy.refuse()
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.port}")
    assert who(Client.connect(str(plane.kubeconfig))) == "lab-admin"


def test_a_server_signed_by_another_authority_is_refused(plane, tmp_path):
    shutil.copy(CertificateAuthority(tmp_path / "other").certificate, tmp_path / "ca.crt")
    config = yaml.safe_load(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": plane.server, "certificate-authority": "ca.crt"}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    with pytest.raises(Unreachable, match="its certificate is not trusted"):
        Client.connect(str(tmp_path / "config")).server_version()


@pytest.mark.parametrize(
    ("user", "cluster", "complaint"),
    [
        ({"tokenFile": "missing"}, {}, "cannot read .*missing"),
        ({"token": "s3cret\ns3cret"}, {}, "line break"),
        ({"token": "s3cret", "client-certificate": "missing"}, {}, "File does not exist"),
        ({"token": "s3cret"}, {"server": "127.0.0.1:1"}, "needs a server"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "./missing"}}, {}, "gave no credentials"),
    ],
)
def test_an_unusable_entry_is_explained_without_quoting_the_token(kubeconfig, user, cluster, complaint):
    with pytest.raises(CredentialsError, match=complaint) as failure:
        load_credentials(kubeconfig(user, **cluster))
    assert "s3cret" not in str(failure.value)


@pytest.mark.parametrize("text", ["users: [", "just words", "- a list", "users: [{token: s3cret}]", "kind: Config"])
def test_a_file_that_is_no_kubeconfig_is_one_sentence(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(CredentialsError, match="kubeconfig") as failure:
        load_credentials(str(tmp_path / "config"))
    assert "s3cret" not in str(failure.value)


def test_an_unknown_context_is_answered_with_the_known_ones(kubeconfig):
    with pytest.raises(CredentialsError, match=r"no context 'prod'; its contexts are: test$"):
        load_credentials(kubeconfig({}), "prod")


def test_no_request_waits_for_a_plugin_longer_than_its_own_timeout(kubeconfig, tmp_path):
    client = Client(Connection(kubeconfig(plugin(tmp_path, token="expired"))), timeout=2)
    (tmp_path / "hold").touch()
    try:
        with pytest.raises(CredentialsError, match="took over 2 s to load"):
            until(lambda: reaches_the_plugin(client))
    finally:
        (tmp_path / "hold").unlink()


def reaches_the_plugin(client):
    with suppress(Unreachable):  # a busy server may need longer than that timeout to refuse
        who(client)
