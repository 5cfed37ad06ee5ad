import pytest

from controllers.api.gpuqueue import GPU_QUEUES, PastUsage, QueueSpec, QueueStatus
from dashboard.models import AuditEntry
from tests.console.support import post
from tests.support.builders import machines
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
QUEUES = "/admin/dashboard/gpuqueue/"
FORM = {"name": "vision", "guaranteed": 2, "weight": 1}


@pytest.fixture
def operator(login, policies):
    return login("operator")


def confirm(browser, path, form):
    return browser.post(path, {**form, "shown": browser.post(path, form).context["shown"], "reason": "budget"})


def test_a_queue_is_created_edited_and_deleted_with_an_audit_row_for_each(operator, kube):
    created = post(operator, "queues", {"name": "vision", "spec": {"guaranteed": 2, "limit": 4}, "reason": "new team"})
    assert created.status_code == 201
    labelled = kube.patch(GPU_QUEUES, "vision", {"metadata": {"labels": {"owner": "finance"}}})
    edit = {"spec": {"weight": 3, "namespaces": []}, "version": labelled.metadata.resource_version}
    assert post(operator, "queues/vision", edit).status_code == 200
    queue = kube.get(GPU_QUEUES, "vision")
    assert (queue.spec, queue.metadata.labels) == (QueueSpec(weight=3, namespaces=()), {"owner": "finance"})
    assert post(operator, "queues/vision/delete").status_code == 200
    assert kube.list(GPU_QUEUES) == []

    create, change, delete = AuditEntry.objects.order_by("pk")
    assert (create.action, create.target, create.reason, create.before) == ("create queue", "vision", "new team", None)
    assert (change.before["spec"]["limit"], change.after["spec"]["limit"]) == (4, None)
    assert (delete.action, delete.before, delete.after) == ("delete queue", change.after, None)


def test_a_change_to_a_queue_that_somebody_has_changed_since_it_was_shown_is_refused(operator, policies, kube):
    version = policies.queue("vision", limit=4).metadata.resource_version
    assert operator.get(f"{QUEUES}vision/change/").context["form"].initial["version"] == version
    form = {**FORM, "version": version}
    shown = operator.post(f"{QUEUES}vision/change/", form).context["shown"]
    kube.patch(GPU_QUEUES, "vision", {"spec": {"limit": 8}})

    page = operator.post(f"{QUEUES}vision/change/", {**form, "shown": shown, "reason": "budget"})
    assert "since it was shown" in page.context["form"].non_field_errors()[0]
    assert post(operator, "queues/vision", {"spec": {}, "version": version}).status_code == 409
    assert post(operator, "queues/vision/delete", {"version": version}).status_code == 409
    assert kube.get(GPU_QUEUES, "vision").spec == QueueSpec(limit=8)


def test_a_wrong_queue_names_the_field_and_changes_nothing(operator, policies, kube):
    taken = policies.queue("taken")
    for field, value in [
        ("name", "Not A Name"),
        ("name", "x" * 64),
        ("name", "taken"),
        ("guaranteed", -1),
        ("guaranteed", 10**30),
        ("limit", 1),
        ("weight", 0),
        ("weight", "heavy"),
        ("max_priority", 10**12),
        ("namespaces", "vision, No_Such"),
        ("allowed_tolerations", "x" * 400),
        ("min_run_seconds", "soon"),
        ("min_run_seconds", "31d"),
        ("usage_half_life_seconds", "0"),
    ]:
        errors = operator.post(f"{QUEUES}add/", {**FORM, field: value}).context["form"].errors
        assert list(errors) == [field], errors
    for field, spec in [("spec.limt", {"limt": 1}), ("spec.weight", {"weight": "2"}), ("spec.limit", {"limit": -1})]:
        answer = post(operator, "queues/taken", {"spec": spec, "version": taken.metadata.resource_version})
        assert (answer.status_code, answer.json()["fields"][0]["field"]) == (400, field)
    assert post(operator, "queues/taken", {"spec": {"limit": 1}}).json()["fields"][0]["field"] == "version"
    assert post(operator, "queues/other/delete").status_code == 404
    assert kube.list(GPU_QUEUES) == [taken]


def test_the_form_saves_only_settings_whose_effects_it_has_shown(operator, kube):
    first = operator.post(f"{QUEUES}add/", FORM).context
    assert first["effects"][-1].startswith("What this does to jobs is unknown: no worker answered")
    other = {**FORM, "namespaces": "-", "allowed_tolerations": "spot, a/b"}
    assert operator.post(f"{QUEUES}add/", {**other, "shown": first["shown"], "reason": "budget"}).context["effects"]
    assert operator.post(f"{QUEUES}add/", {**FORM, "shown": first["shown"]}).context["why"].errors
    assert kube.list(GPU_QUEUES) == []

    assert confirm(operator, f"{QUEUES}add/", other).status_code == 302
    assert kube.get(GPU_QUEUES, "vision").spec == QueueSpec(2, namespaces=(), allowed_tolerations=("spot", "a/b"))
    form = operator.get(f"{QUEUES}vision/change/").context["form"]
    assert (form["namespaces"].value(), form["allowed_tolerations"].value()) == ("-", "spot, a/b")


def test_time_sharing_needs_a_minimum_run_time_and_a_stored_memory_does_not_outdate_the_form(operator, kube):
    errors = operator.post(f"{QUEUES}add/", {**FORM, "time_sharing": "on"}).context["form"].errors
    assert list(errors) == ["min_run_seconds"]
    assert "must be set for time-sharing" in errors["min_run_seconds"][0]

    spec = {"minRunSeconds": 7200, "timeSharing": True, "usageHalfLifeSeconds": 86_400}
    effects = post(operator, "previews/queue", {"name": "vision", "spec": spec}).json()["effects"]
    assert effects[1].endswith("Minimum run time: 2h; Shares time: yes; Half-life of past usage: 1d.")
    assert "may have to wait 2h" in effects[2]
    assert post(operator, "queues", {"name": "vision", "spec": spec}).status_code == 201
    version = operator.get(f"{QUEUES}vision/change/").context["form"].initial["version"]
    kube.write_status(GPU_QUEUES, kube.get(GPU_QUEUES, "vision"), QueueStatus(PastUsage(1, 2, 3)))
    assert post(operator, "queues/vision", {"spec": {}, "version": version}).status_code == 200


def test_a_preview_names_who_would_start_be_preempted_or_be_shut_out(operator, policies, live, team):
    versions = {name: policies.queue(name).metadata.resource_version for name in ("speech", "vision")}
    hub = live(machines(2))
    borrower, waiter = team.start("borrower", workers=2, queue="speech"), team.submit("waiter", queue="vision")
    until(lambda: hub.rows("queues").get("vision", {}).get("waiting"))

    def effects(name, spec):
        return post(operator, "previews/queue", {"name": name, "spec": spec, "version": versions[name]}).json()[
            "effects"
        ]

    assert effects("vision", {"guaranteed": 3}) == [
        "Changes the queue vision.",
        "Guarantee: from 0 GPUs to 3 GPUs.",
        f"Lets {waiter.key} start.",
        f"Preempts 2 workers of {borrower.key}.",
        "The guarantees would add up to 3 GPUs, and the cluster has 2.",
    ]
    assert (
        effects("speech", {"limit": 1})[-1] == f"{borrower.key} will keep running on 2 GPUs, which is over the limit."
    )
    assert effects("vision", None)[-1] == f"{waiter.key} could not start: there is no queue vision."
    assert [queue.metadata.resource_version for queue in team.kube.list(GPU_QUEUES)] == list(versions.values())
