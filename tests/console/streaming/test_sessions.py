"""Who gets a session, for how long, within which limits, and what the audit log says of it."""

import json
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.utils import timezone
from msgspec.structs import replace

from controllers.actions import jobs
from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from controllers.arrays.copies import body_of, copy_for
from controllers.kube.resources import PODS
from controllers.streaming.multiplexer import HEADER, Kind
from dashboard.feeds import sockets
from dashboard.models import Access, AuditEntry, Token
from dashboard.streaming import consumers, limits
from tests.console.streaming.support import PATIENCE, bearer, running_job, session
from tests.console.support import person, post
from tests.support.builders import manifest


@pytest.fixture
def owner(submitter, settings, team):
    settings.EXEC_NAMESPACES = (team.namespace,)
    running_job(team, submitter.user.username)
    return submitter.user


@async_to_sync
async def answer_to(key, action, headers, request=None):
    async with session(key, action, headers, request) as (_, answer):
        return answer


def audit_log():
    return [(each.action, each.result, each.message) for each in AuditEntry.objects.order_by("pk")]


def test_a_refusal_says_why_and_is_audited(owner, team, settings):
    key, headers = team.key("train"), bearer(owner)
    teammate = answer_to(key, "exec", bearer(person("submitter", team.namespace)))["error"]
    assert teammate.startswith(f"{key} was submitted by {owner}, and only its owner or an operator may")
    refused = answer_to(key, "exec", headers)["error"]
    assert refused == "the API server refused: pod train does not have a host assigned"
    User.objects.filter(pk=owner.pk).update(date_joined=timezone.now() + timedelta(hours=1))
    namesake = answer_to(key, "exec", headers)["error"]
    assert "older than your account" in namesake
    settings.INSTALLATION_ID = "another"
    watching = answer_to(key, "exec", headers)["error"]
    assert "only watches it" in watching
    settings.EXEC_NAMESPACES = ("elsewhere",)
    off = answer_to(key, "exec", bearer(person("operator")))["error"]
    assert f"an operator can add {team.namespace} to the chart's rights.exec" in off

    assert audit_log() == [("exec", "refused", cause) for cause in (teammate, refused, namesake, watching, off)]
    entry = AuditEntry.objects.latest("pk")
    asked = {"command": ["echo", "a b"], "rank": 0, "stdin": False, "tty": False}
    assert (entry.via, entry.target, entry.after) == ("token laptop", key, asked)
    for wrong in ("{", '{"command": []}', '{"command": ["sh"], "container": "sidecar"}', "[" * 5000):
        assert answer_to(key, "exec", headers, wrong)["error"].startswith("the request is not valid")


def test_a_long_command_is_refused_and_a_viewer_cannot_fill_the_audit_log_with_commands(owner, team):
    def answer(user, length):  # the command's JSON has four more bytes
        return answer_to(team.key("train"), "exec", bearer(user), json.dumps({"command": ["x" * (length - 4)]}))

    assert "the command is longer than 32 KiB" in answer(owner, 32 * 1024 + 1)["error"]
    assert "does not have a host assigned" in answer(owner, 32 * 1024)["error"]
    assert answer(person("viewer"), 32 * 1024)["code"] == 403
    recorded = [each.after["command"] for each in AuditEntry.objects.order_by("pk")]
    assert recorded == [["x" * (32 * 1024 - 4)], ["x" * 1000, "…"]]


def test_a_copy_is_as_old_as_its_array_to_a_namesake_of_the_submitter(owner, team, monkeypatch):
    submitted = {"annotations": {names.SUBMITTED_BY: owner.username}}
    array = team.kube.patch(GPU_JOBS, team.submit("sweep", array={"count": 2}).key, {"metadata": submitted})
    copy = team.kube.create(GPU_JOBS, body_of(copy_for(array, 1)))
    assert "is not running" in answer_to(copy.key, "exec", bearer(owner))["error"]

    find = jobs.find
    aged = replace(array, metadata=replace(array.metadata, creation_timestamp="2020-01-01T00:00:00Z"))
    monkeypatch.setattr(jobs, "find", lambda client, key: aged if key == array.key else find(client, key))
    assert f"{array.key} is older than your account" in answer_to(copy.key, "exec", bearer(owner))["error"]
    assert "is not running" in answer_to(copy.key, "exec", bearer(person("operator")))["error"]


def test_a_socket_beyond_the_limit_is_closed_although_its_client_stays(owner, team, settings, monkeypatch):
    settings.MOST_SOCKETS = 0
    monkeypatch.setattr(consumers, "TURNED_AWAY_SECONDS", 0.01)
    monkeypatch.setattr(consumers, "FAREWELL_SECONDS", 2 * PATIENCE)

    @async_to_sync
    async def run(headers):
        async with session(team.key("train"), "exec", headers) as (peer, answer):
            return answer["error"], (await peer.receive_output(PATIENCE))["type"]

    assert run(bearer(owner)) == ("too many sockets", "websocket.close")


def test_an_owner_is_neither_forged_in_a_manifest_nor_inherited_by_running_a_job_again(owner, team, login):
    teammate = login("submitter", team.namespace)
    metadata = {"name": "forged", "annotations": {names.SUBMITTED_BY: owner.username}}
    assert post(teammate, "jobs", {**manifest(), "metadata": metadata}).status_code == 201
    assert post(teammate, f"jobs/{team.key('train')}/rerun", {"name": "again"}).status_code == 200
    owners = {job.name: job.metadata.annotations[names.SUBMITTED_BY] for job in team.jobs()}
    assert owners == {"train": owner.username, "forged": teammate.user.username, "again": teammate.user.username}


def test_a_browsers_cookie_counts_only_from_the_consoles_own_origin(owner, team, submitter):
    cookie = {"cookie": "; ".join(f"{name}={each.value}" for name, each in submitter.cookies.items())}
    origins = ({"origin": "http://127.0.0.1"}, {"origin": "http://127.0.0.1:8888"}, {})
    answers = [answer_to(team.key("train"), "port-forward", cookie | origin) for origin in origins]
    assert answers == [{"type": "ready", "pod": team.key("train")}, None, None]


def test_an_open_session_ends_when_its_token_or_its_grant_does_or_when_it_is_idle(owner, team, settings, monkeypatch):
    monkeypatch.setattr(sockets, "RECHECK_SECONDS", 0.02)

    @async_to_sync
    async def ending(headers, change):
        async with session(team.key("train"), "port-forward", headers) as (peer, answer):
            assert answer["type"] == "ready"
            await sync_to_async(change)()
            said = await peer.receive_json_from(PATIENCE)
            return said["code"], said["error"]

    signed_out = (401, "the login has expired or has been revoked; log in again")
    assert ending(bearer(owner), Token.objects.all().delete) == signed_out
    assert ending(bearer(owner), lambda: Token.objects.update(expires_at=timezone.now())) == signed_out
    lost = ending(bearer(owner), lambda: Access.objects.update(namespaces="elsewhere"))
    assert lost == (403, f"you have not been granted the namespace {team.namespace}")
    settings.EXEC_IDLE_SECONDS = 0
    assert ending(bearer(person("operator")), list) == (408, "the session carried no data for 0 s")

    log = audit_log()
    assert log[::2] == [("port-forward", "done", f"forwards 8888 of {team.key('train')}")] * 4
    assert [action for action, *_ in log[1::2]] == ["end port-forward"] * 4
    assert log[5][2].endswith(f" s: {lost[1]}")


def test_sessions_and_connections_are_bounded_and_a_forward_keeps_to_its_ports_and_its_pod(
    owner, team, settings, monkeypatch
):
    settings.EXEC_USER_SESSIONS, settings.EXEC_SESSIONS = 2, 3
    own, operator = bearer(owner), bearer(person("operator"))

    async def connect(peer, port):
        await peer.send_to(bytes_data=HEADER.pack(Kind.OPEN, 1, port))
        said = await peer.receive_from(PATIENCE)
        return said[HEADER.size :].decode() if isinstance(said, bytes) else said

    @async_to_sync
    async def run():
        async with AsyncExitStack() as stack:
            opened = [
                await stack.enter_async_context(session(team.key("train"), "port-forward", headers))
                for headers in (own, own, own, operator, operator)
            ]
            assert [answer.get("code") for _, answer in opened] == [None, None, 429, None, 429]
            assert "one user's limit of 2" in opened[2][1]["error"]
            assert "its limit of 3" in opened[4][1]["error"]
            first, second = opened[0][0], opened[1][0]
            assert "does not forward port 22" in await connect(second, 22)
            assert "does not have a host assigned" in await connect(first, 8888)
            with monkeypatch.context() as patch:
                patch.setattr(limits, "USER_CONNECTIONS", 0)
                assert "limit of 0 open forwarded connections" in await connect(first, 8888)
            team.kube.delete(PODS, team.kube.get(PODS, team.key("train")), grace_seconds=0)
            assert "has ended" in await connect(first, 8888)

    run()
    assert len(audit_log()) == 5 + 3  # and none for a connection
    assert answer_to(team.key("train"), "port-forward", own)["code"] == 409  # the places are free again
