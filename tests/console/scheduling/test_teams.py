"""Setting a team up, and what then holds for its work."""

import json
import secrets

import pytest
from django.contrib.auth.models import User

from controllers.actions.outcome import Refused
from controllers.actions.teams import SYSTEM_NAMESPACES, TeamRequest, plan_team
from controllers.api import names
from controllers.api.gpuqueue import GPU_QUEUES, QueueSpec
from controllers.cli.main import main
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, Unreachable
from controllers.kube.resources import NAMESPACES
from controllers.lab.fleets import LabMachine
from controllers.nvidia.names import GPU_RESOURCE
from dashboard.auth.access import rights_of
from dashboard.models import Access, AuditEntry
from tests.console.scheduling.test_admin import confirm
from tests.console.support import person, post
from tests.groups.support import Tenant
from tests.support import chart
from tests.support.builders import manifest
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
TEAMS = "/admin/dashboard/team/"


@pytest.fixture
def admin(login, policies, kube):
    """The namespaces stay, as all tests' do, but no later test finds a team."""
    yield login("superuser")
    for each in kube.list(NAMESPACES, selectors={"labelSelector": names.QUEUE}):
        kube.patch(NAMESPACES, each.name, {"metadata": {"labels": {names.QUEUE: None}}})


@pytest.fixture
def name():
    return f"team-{secrets.token_hex(4)}"


def granted(user):
    rights = rights_of(User.objects.get(pk=user.pk))
    return rights.role, *rights.namespaces


def test_one_form_makes_a_team_and_another_changes_its_members(admin, login, kube, name):
    new, known, boss = person("viewer", "left-over"), person("submitter", "other"), person("operator")
    members = f"{new.username}, {known.username} {boss.username}"
    form = {"name": name, "members": members, "limit": 8, "max_time_limit_seconds": "7d", "count_fractions": "on"}
    effects = admin.post(f"{TEAMS}add/", form).context["effects"]
    assert effects[:2] == [
        f"Creates the namespace {name}, whose work goes to the queue {name}.",
        f"Creates the queue {name}.",
    ]
    assert effects[2].endswith("Maximum time limit: 7d; Counts shares and slices: yes.")
    assert (kube.find(NAMESPACES, name), kube.list(GPU_QUEUES)) == (None, [])

    assert confirm(admin, f"{TEAMS}add/", form).status_code == 302
    assert kube.get(NAMESPACES, name).metadata.labels[names.QUEUE] == name
    spec = QueueSpec(limit=8, namespaces=(name,), max_time_limit_seconds=7 * 86400, count_fractions=True)
    assert kube.get(GPU_QUEUES, name).spec == spec
    assert [*map(granted, (new, known, boss))] == [("submitter", name), ("submitter", "other", name), ("operator",)]
    entry = AuditEntry.objects.get(action="create team")
    assert (entry.result, entry.before, entry.after["members"]) == ("done", None, [known.username, new.username])
    assert AuditEntry.objects.filter(action="change user").count() == 2
    assert not admin.post(f"{TEAMS}add/", form).context["acts"]
    assert (
        admin.get(f"/admin/dashboard/gpuqueue/{name}/change/").context["form"]["max_time_limit_seconds"].value() == "7d"
    )

    viewer = login("viewer")
    assert (known.username in admin.get(TEAMS).text, known.username in viewer.get(TEAMS).text) == (True, False)
    assert [(row["name"], row["members"]) for row in viewer.get("/api/v1/teams").json()["teams"]] == [(name, None)]
    assert post(login("operator"), f"teams/{name}/members", {"members": []}).status_code == 403
    assert confirm(admin, f"{TEAMS}{name}/change/", {"members": viewer.user.username}).status_code == 302
    assert [*map(granted, (new, known, viewer.user))] == [("viewer",), ("submitter", "other"), ("submitter", name)]


def test_a_wrong_request_names_its_field_and_writes_nothing(admin, login, policies, kube, name, namespace):
    member = person("viewer")
    queues = [policies.queue(f"{name}-open"), policies.queue(f"{name}-set", limit=2, namespaces=[f"{name}-set"])]
    for field, body in [
        *(("name", {"name": each}) for each in ("Vision", "a.b", "", "default", "kube-public", f"{name}-open")),
        ("name", {"name": names.SYSTEM_NAMESPACE, "adopt": True}),
        ("adopt", {"name": namespace}),
        ("members", {"members": [member.username, "nobody\0"]}),
        ("spec.limit", {"spec": {"guaranteed": 4, "limit": 2}}),
        ("spec.limit", {"name": f"{name}-set", "spec": {"limit": 3}}),
        ("spec.namespaces", {"spec": {"namespaces": ["other"]}}),
        ("spec.defaultTimeLimitSeconds", {"spec": {"defaultTimeLimitSeconds": 61, "maxTimeLimitSeconds": 60}}),
    ]:
        answer = post(admin, "teams", {"name": name, "members": [member.username], **body})
        assert [each["field"] for each in answer.json()["fields"]] == [field], answer.json()
    assert post(login("operator"), "teams", {"name": name, "members": [member.username]}).status_code == 403
    assert post(admin, f"teams/{namespace}/members", {"members": [member.username]}).status_code == 404
    assert (kube.list(GPU_QUEUES), admin.get("/api/v1/teams").json()) == (queues, {"teams": []})
    assert not Access.objects.get(user=member).granted


def test_an_action_that_failed_half_way_is_finished_by_repeating_it(admin, kube, name, monkeypatch):
    member = person("viewer")
    body = {"name": name, "spec": {"limit": 4}, "members": [member.username]}
    create = Client.create

    def cut_off(client, resource, made, *, dry_run=False):
        if resource is NAMESPACES and not dry_run:
            raise Unreachable("the connection was lost")
        return create(client, resource, made, dry_run=dry_run)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "create", cut_off)
        assert post(admin, "teams", body).status_code == 503
    assert (kube.get(GPU_QUEUES, name).spec.limit, kube.find(NAMESPACES, name), granted(member)) == (
        4,
        None,
        ("viewer",),
    )
    assert post(admin, "teams", body).json()["message"] == f"the team {name} is set up"
    assert granted(member) == ("submitter", name)


def test_without_the_right_it_says_what_to_run_and_with_it_only_that_label_can_be_set(admin, plane, name, namespace):
    with pytest.raises(Refused, match=f"`kubectl create namespace {name} && kubectl label .* {names.QUEUE}={name}`"):
        plan_team(chart.client_of(plane, chart.WORKER), TeamRequest(name))
    assert SYSTEM_NAMESPACES in (chart.CHART / "templates/teams.yaml").read_text()
    web = chart.client_of(plane, chart.WEB)

    def refused(target, labels=None, **metadata):
        body = {"metadata": {"name": target, "labels": {names.QUEUE: target, **(labels or {})}, **metadata}}
        try:
            if target == name:
                web.create(NAMESPACES, body, dry_run=True)
            else:
                web.write("PATCH", NAMESPACES.path(target), body, {"dryRun": "All"}, "application/merge-patch+json")
        except ApiError as error:
            return "the console may" in str(error)
        return None

    level = "pod-security.kubernetes.io/enforce"
    plane.client.patch(NAMESPACES, namespace, {"metadata": {"labels": {level: "restricted"}}})
    until(lambda: refused("kube-system"))  # the API server loads a new policy within a second
    assert refused(namespace, {level: None})
    for target in (name, namespace):
        assert refused(target) is None
        assert refused(target, {level: "privileged"})
        assert refused(target, {names.QUEUE: "other"})
        assert refused(target, annotations={f"{names.GROUP}/allow-lock-memory": "true"})


def test_a_teams_work_is_in_its_queue_and_under_its_rules_however_it_was_made(
    admin, live, kube, plane, namespace, capsys
):
    team, queue = Tenant(kube, namespace), namespace
    hub = live([LabMachine("cards", 4), LabMachine("quarters", 1, replicas=4)])
    on_cards = {"nodeSelector": {"kubernetes.io/hostname": "cards"}}
    team.start("older", **on_cards)
    team.submit("held", suspend=True)
    team.plain_pod("notebook", "cards", {GPU_RESOURCE: 1})
    spec = {"limit": 2, "maxTimeLimitSeconds": 3600, "countFractions": True, "countForeignPods": True}
    assert post(admin, "teams", {"name": namespace, "spec": spec, "adopt": True}).status_code == 201
    team.when("held", lambda status: status.namespace_queue == queue)

    def submit(name, **spec):
        return post(admin, "jobs", {**manifest(name, **spec), "metadata": {"name": name, "namespace": namespace}})

    refusal = submit("long", activeDeadlineSeconds=3601).json()["error"]
    assert refusal.endswith(f"its time limit of 1h1s is above the queue {queue}'s maximum, 1h")
    assert submit("share", sharing="share").json()["warnings"] == [f"the queue {queue} ends it after 1h"]
    team.running("share")
    team.submit("evader", queue="default", **on_cards)
    team.waiting(
        "evader", f"needs 1 GPU; the queue {queue} holds 1 1/4 of its limit of 2, 1 of them through other schedulers"
    )
    assert [team.job(each).queue for each in ("older", "held", "share", "evader")] == ["default", *[queue] * 3]
    figures = {"counted": 1.25, "foreign": 1.0, "defaultFor": [namespace]}
    until(lambda: hub.rows("queues").get(queue, {}).items() >= {**figures, "used": 2}.items())
    assert main(["queues", "-o", "json", "--kubeconfig", str(plane.kubeconfig)]) == 0
    assert json.loads(capsys.readouterr().out)[-1].items() >= figures.items()
    choices = admin.get(f"/api/v1/namespaces/{namespace}/choices").json()
    assert [each["value"] for each in choices["queues"]["options"]] == [queue]

    kube.patch(GPU_QUEUES, queue, {"spec": {"limit": 8, "maxTimeLimitSeconds": 1}})
    team.batch(size=1, labels={names.QUEUE: ""})
    passed = f"the queue {queue}'s time limit of 1s has passed"
    assert team.finished("evader").status.message == passed
    assert team.group("job-train", lambda group: group.status.finished).status.message == passed
    assert [team.job(each).status.phase for each in ("older", "share")] == ["Running"] * 2
