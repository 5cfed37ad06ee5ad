import json
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from http.cookies import SimpleCookie
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from controllers.kube.clock import format_timestamp
from controllers.kube.resources import EVENTS, NODES, PODS
from controllers.sdk.gpucloud_artifacts import Store
from dashboard.feeds.registry import all_feeds
from tests.console.auth.test_permissions import MATRIX
from tests.console.support import bare_node, display
from tests.groups.support import Tenant, ours
from tests.support import rig
from tests.support.builders import PATIENT, machines, manifest
from tests.support.running import Console
from tests.support.waiting import until


@pytest.fixture(scope="module")
def console(plane, tmp_path_factory):
    state = tmp_path_factory.mktemp("sockets") / "state"
    with Console(state, "--kubeconfig", plane.kubeconfig, installation_id=rig.INSTALLATION_ID, **PATIENT) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def idle(console):
    """Opened before the other tests, so that its quiet time passes while they run."""
    with display(console, "nodes?key=late") as quiet:
        yield quiet, time.monotonic()


def cookies(console):
    link = console.manage("login_link").removeprefix(console.url)
    jar = SimpleCookie()
    for header in console.request("GET", link, Authorization="").headers.getlist("Set-Cookie"):
        jar.load(header)
    [csrf] = [each.value for name, each in jar.items() if name.endswith("csrf")]
    return "; ".join(f"{name}={each.value}" for name, each in jar.items()), csrf


def refused(console, path="nodes", **headers):
    try:
        with display(console, path, **headers) as opened:
            opened.until(lambda: True)
    except InvalidStatus as error:
        return error.response.status_code
    return None


def close_frame(opened):
    with pytest.raises(ConnectionClosed) as closed:
        opened.until(lambda: False, acknowledge=False)
    return closed.value.rcvd


def close_code(opened):
    return close_frame(opened).code


def test_a_snapshot_is_followed_by_gapless_deltas_of_whole_rows(console, fleet, kube):
    fleet(machines(2, 8))
    with display(console, "nodes") as nodes:
        nodes.until(lambda: {key: row["liveness"] for key, row in nodes.rows.items()} == {"a1": "Up", "a2": "Up"})
        assert console.request("POST", "/api/v1/nodes/a1/cordon", {"reason": "fan"}).status == 200
        kube.delete(NODES, kube.get(NODES, "a2"))
        nodes.until(lambda: list(nodes.rows) == ["a1"] and nodes.rows["a1"]["cordoned"])
    assert (nodes.messages[0]["type"], nodes.count("snapshot")) == ("snapshot", 1)
    row = nodes.rows["a1"]
    assert (row["node"], row["cards"], row["health"], row["cordonReason"]) == ("a1", 8, "Healthy", "fan")
    assert row["resources"] == {"nvidia.com/gpu": {"capacity": 8, "allocatable": 8, "inUse": 0, "free": 8}}


def test_a_submitted_gang_shows_in_the_jobs_feed_and_on_its_nodes_without_its_secrets(console, fleet, team):
    fleet(machines(2))
    job = manifest(workers=2, env=[{"name": "KEY", "value": "hunter2"}])
    job["metadata"]["namespace"], key = team.namespace, team.key("train")
    with display(console, "jobs") as jobs, display(console, "nodes") as nodes:
        assert console.request("POST", "/api/v1/jobs", job).status == 201
        jobs.until(lambda: jobs.rows.get(key, {}).get("phase") == "Running")
        nodes.until(lambda: [each["job"] for row in nodes.rows.values() for each in row["holders"]] == [key, key])
    assert (jobs.rows[key]["workers"], jobs.rows[key]["gpus"], sorted(jobs.rows[key]["nodes"])) == (2, 1, ["a1", "a2"])
    assert "hunter2" not in json.dumps(jobs.messages)


def test_a_socket_with_a_key_hears_of_that_row_alone_from_before_it_exists_until_it_goes(console, fleet, kube):
    with display(console, "nodes?key=mine") as one, display(console, "nodes") as every:
        bare_node(kube, "other")
        mine = bare_node(kube, "mine")
        every.until(lambda: every.rows.keys() == {"mine", "other"})
        one.until(lambda: one.rows)
        assert list(console.feed("nodes?key=mine")["items"]) == ["mine"]
        kube.delete(NODES, mine)
        one.until(lambda: not one.rows)
    assert {key for message in one.messages for key in message.get("upsert", ())} == {"mine"}


def test_a_nodes_heartbeats_are_published_to_whoever_asks_for_them(console, fleet):
    fleet(machines(2))
    with display(console, "heartbeats?key=a1") as beats:
        beats.until(lambda: beats.rows.get("a1", {}).get("leases"))
    assert [lease["source"] for lease in beats.rows["a1"]["leases"]] == ["kubelet"]


@pytest.mark.parametrize("feed", all_feeds())
def test_every_feed_is_served_fresh(console, feed):
    with display(console, feed) as opened:
        opened.until(lambda: opened.fresh)
    assert {message["feed"] for message in opened.messages} == {console.feed(feed)["feed"]} == {feed}


def test_a_snapshot_of_more_than_a_mebibyte_arrives(console, fleet, kube):
    prefix = ".".join(["p" * 60] * 4)
    taints = [{"key": f"{prefix}/t{n}", "value": "v" * 63, "effect": "NoSchedule"} for n in range(400)]
    names = {bare_node(kube, f"wide-{n}", taints=taints).name for n in range(10)}
    with display(console, "nodes") as first:
        first.until(lambda: first.rows.keys() == names)
    with display(console, "nodes") as second:
        text = second.socket.recv(60)
    assert len(text) > 2**20
    assert json.loads(text)["items"].keys() == names


def test_150_changes_to_a_display_that_is_not_reading_end_in_the_true_state(console, fleet, kube):
    bare_node(kube, "busy")
    with display(console, "nodes?key=busy") as asleep, display(console, "nodes?key=busy") as awake:
        asleep.until(lambda: True)
        for arch in map(str, range(150)):
            kube.patch(NODES, "busy", {"status": {"nodeInfo": {"architecture": arch}}}, "status")
            awake.until(lambda arch=arch: awake.rows.get("busy", {}).get("arch") == arch)
        asleep.until(lambda: asleep.freshness["problem"].startswith("paused"), acknowledge=False)
        asleep.acknowledge()
        asleep.until(lambda: asleep.count("snapshot") == 2, acknowledge=False)
    assert asleep.rows["busy"]["arch"] == "149"
    assert (asleep.count("delta"), awake.count("snapshot")) == (100, 1)


def test_a_handshake_is_refused_without_a_login_or_for_what_is_not_served(console):
    assert refused(console, Origin=console.url) == 403
    assert refused(console, Authorization="Bearer gpuc_wrong") == 403
    assert refused(console, "nonsense") == refused(console, "nodes?at=yesterday") == 403


def test_origin_is_checked_on_cookie_sockets_only(console):
    cookie, _ = cookies(console)
    assert refused(console, Cookie=cookie, Origin=console.url) is None
    assert refused(console, Cookie=cookie) == 403
    for origin in ("http://elsewhere.example", "http://127.0.0.1:1", "null"):
        assert refused(console, Cookie=cookie, Origin=origin) == 403
        assert refused(console, Authorization=f"Bearer {console.token}", Origin=origin) is None


def test_every_socket_against_every_role_and_none(console):
    script = """
for role in ("viewer", "submitter", "operator"):
    user = User.objects.create_user(f"walking-{role}")
    Access.objects.create(user=user, role=role, namespaces="team" * (role == "submitter"))
    print(Token(user=user, name="walk").issue())
print(Display(name="hall").issue(), Display(name="lobby", feeds=["map"]).issue())
"""
    *people, hall, lobby = console.manage("shell", "-v0", "-c", script).split()
    live = set(all_feeds())
    every = live | {f"{feed}?at=2026-01-01T00:00:00Z" for feed in all_feeds()}
    wanted = {**dict.fromkeys([*people, console.token], every), hall: live, lobby: {"map", "summary"}, "": set()}
    for token, paths in wanted.items():
        headers = {"Authorization": f"Bearer {token}"} if token else {"Origin": console.url}
        assert {path for path in every if refused(console, path, **headers) is None} == paths
        asked = {
            path: console.request("GET", f"/api/v1/feeds/{path}", **{"Authorization": "", **headers}) for path in every
        }
        assert {path for path, answer in asked.items() if answer.status == 200} == paths


def crash(team, pod, said):
    """As a kubelet reports it, with the end of the log for a termination message."""
    end = {"terminated": {"exitCode": 3, "reason": "Error", "message": f"Traceback\n{said}\n"}}
    [container] = json.loads(team.kube.read(PODS.path(pod.key)))["status"]["containerStatuses"]
    status = {"phase": "Failed", "containerStatuses": [{**container, "state": end, "ready": False}]}
    team.kube.patch(PODS, pod.key, {"status": status}, "status")


def test_a_workers_last_words_reach_only_those_who_may_read_its_logs(console, fleet, kube, namespace):
    marker, team = "hunter2", Tenant(kube, namespace)
    script = f"""
for number, (role, granted) in enumerate([("viewer", ""), ("submitter", "elsewhere"), ("submitter", "{namespace}")]):
    user = User.objects.create_user(f"reader-{{number}}")
    Access.objects.create(user=user, role=role, namespaces=granted)
    print(Token(user=user, name="read").issue())
print(Display(name="canteen").issue())
"""
    viewer, outsider, submitter, screen = console.manage("shell", "-v0", "-c", script).split()
    readers = {viewer: False, outsider: False, screen: False, submitter: True, console.token: True}
    fleet(machines(3))
    jobs = [team.start("train", maxRestarts=0), team.start("again", maxRestarts=9)]
    team.gate("bare", ours(1, "bare"))
    until(lambda: team.pod("bare").status.phase == "Running")

    with ExitStack() as stack:
        heard = {
            each: stack.enter_context(display(console, "jobs", Authorization=f"Bearer {each}")) for each in readers
        }
        for pod in (team.pod("bare"), *(team.pods(job)[0] for job in jobs)):
            crash(team, pod, marker)
        for epoch in (2, 3):  # often enough for an alert
            crash(team, team.pods(team.running("again", epoch))[-1], marker)
        team.running("again", 4)
        for token, opened in heard.items():
            opened.until(lambda rows=opened: json.dumps(rows.rows).count('"WorkerFailed"') == 5)
            quoting = [key for key, row in opened.rows.items() if marker in json.dumps(row)]
            assert (len(quoting), marker in json.dumps(opened.messages)) == (3 * readers[token], readers[token])
            assert "exited with code 3" in opened.rows[team.key("train")]["message"]

    until(lambda: any(row["name"] == "JobRestarting" for row in console.feed("alerts")["items"].values()))
    past = f"jobs?at={format_timestamp(time.time() + 1)}"
    until(lambda: marker in json.dumps(console.feed(past)))
    names = defaultdict(lambda: 1, namespace=namespace)
    paths = {
        call.split()[1].format_map(names).replace("n1", "a1") for _, call, _ in MATRIX if call.startswith("GET /api")
    }
    paths |= {f"/api/v1/previews/cancel?target={job.key}" for job in jobs} | {"/metrics", f"/api/v1/feeds/{past}"}
    paths |= {f"/api/v1/feeds/{feed}" for feed in all_feeds()}
    for token, may in readers.items():
        headers = {"Authorization": f"Bearer {token}"}
        quoting = {path for path in paths if marker.encode() in console.request("GET", path, **headers).data}
        assert quoting >= {"/api/v1/feeds/jobs", f"/api/v1/feeds/{past}"} if may else quoting == set()
        for path in (f"runs?key={team.key('again')}", *([] if token == screen else [past])):
            with display(console, path, **headers) as opened:
                opened.until(lambda rows=opened: rows.rows)
                assert (marker in json.dumps(opened.messages)) == (may and path == past)
    assert "exited with code 3" in team.event("train", "WorkerFailed")
    assert marker.encode() not in kube.read(EVENTS.path(namespace=namespace))


def test_the_client_in_the_manual_follows_a_feed(console, fleet, kube):
    [code] = re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[3] / "docs/operating/walls.md").read_text(), re.S
    )
    assert len(code.splitlines()) <= 10
    argv = [sys.executable, "-u", "-c", code, f"{console.url.replace('http', 'ws')}/ws/v1/map", console.token]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env={"no_proxy": "*"}) as client:
        try:
            next(line for line in client.stdout if line.startswith("0 nodes"))
            node = bare_node(kube, "n1")
            next(line for line in client.stdout if line.startswith("1 nodes"))
            kube.delete(NODES, node)
            assert next(line for line in client.stdout if line.startswith("0 nodes")) == "0 nodes \n"
        finally:
            client.kill()


def test_logging_out_closes_the_socket(console):
    cookie, csrf = cookies(console)
    with display(console, "summary", Cookie=cookie, Origin=console.url) as opened:
        opened.until(lambda: True)
        headers = {"Authorization": "", "Cookie": cookie, "X-CSRFToken": csrf}
        assert console.request("POST", "/logout/", **headers).status == 302
        assert close_code(opened) == 4401


@pytest.mark.parametrize("ending", ["delete()", "update(expires_at='2001-01-01T00:00Z')"])
def test_a_token_that_is_revoked_or_expires_closes_its_socket_and_says_to_log_in_again(console, ending):
    script = "token = Token(user=User.objects.first(), name='tv'); print(token.issue(), token.pk)"
    secret, number = console.manage("shell", "-v0", "-c", script).split()
    with display(console, "summary", Authorization=f"Bearer {secret}") as opened:
        opened.until(lambda: True)
        console.manage("shell", "-c", f"Token.objects.filter(pk={number}).{ending}")
        frame = close_frame(opened)
        assert (frame.code, frame.reason) == (4401, "the login has expired or has been revoked; log in again")


@pytest.mark.parametrize("text", ["hello", '{"ack": "1"}', "[]", b"\xff"])
def test_anything_but_an_ack_closes_the_socket(console, text):
    with display(console, "summary") as opened:
        opened.socket.send(text)
        assert close_code(opened) == 4400


def test_the_server_gives_sockets_no_lifetime():
    script = "from dashboard.web import *; print(Command().parser.parse_args([*DEFAULTS, 'app']).websocket_timeout)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "-1\n"


def test_a_display_that_is_idle_for_15_seconds_hears_heartbeats_and_still_updates(idle, fleet, kube):
    quiet, opened_at = idle
    quiet.until(lambda: time.monotonic() - opened_at > 15 and quiet.count("heartbeat") >= 3, acknowledge=False)
    bare_node(kube, "late")
    quiet.until(lambda: quiet.rows, acknowledge=False)
    assert (list(quiet.rows), quiet.count("snapshot")) == (["late"], 1)


def test_a_worker_collects_artifacts_for_the_route(console, tmp_path):
    store = Store(console.url, console.token)
    for content in (b"old", b"new"):
        (tmp_path / "model").write_bytes(content)
        store.push(tmp_path / "model", "model")
    assert store.collect()["blobs"] == 2
