"""What is confirmed is what was shown, it is true, and it is done once."""

import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import Mock

import pytest
from django.db import connection
from django.http import JsonResponse
from django.test import RequestFactory

from controllers.actions import jobs, nodes
from controllers.actions.action_context import ActionContext, NodeObservation
from controllers.actions.plans import EffectsChanged, carry_out
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.noderepair import NODE_REPAIRS, RepairPhase, RepairStatus
from controllers.jobs import status as steps
from controllers.jobs.status_writer import write_status
from controllers.kube.resources import NODES
from dashboard.core import idempotency
from dashboard.models import AuditEntry, Receipt, Tag
from tests.console.support import bare_node, person, post
from tests.support.builders import NOW, machines, manifest
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
NODE_LIST, SUBMIT = "/admin/dashboard/node/", "/admin/dashboard/gpujob/add/"


@pytest.fixture
def operator(login, fleet):
    return login("operator")


@pytest.fixture
def form(team):
    return {"name": "train", "namespace": team.namespace, "image": "t:1", "workers": 1, "gpus": 1}


def preview(browser, action, target):
    return browser.get(f"/api/v1/previews/{action}", {"target": target}).json()


def told(page):
    return [str(message) for message in page.context["messages"]]


def test_a_guarantee_that_was_shown_to_evict_nothing_is_not_saved_once_it_would(operator, policies, live, team, kube):
    policies.queue("speech")
    settings = {"guaranteed": 2, "weight": 1, "version": policies.queue("vision").metadata.resource_version}
    hub, path = live(machines(2)), "/admin/dashboard/gpuqueue/vision/change/"
    borrower = team.start("borrower", workers=2, queue="speech")
    first = operator.post(path, settings).context
    assert any(line.startswith("Nothing is evicted now.") for line in first["effects"])

    team.submit("arrival", queue="vision")
    until(lambda: hub.rows("queues").get("vision", {}).get("waiting"))
    page = operator.post(path, {**settings, "shown": first["shown"], "reason": "budget"})
    assert "Nothing was done, because the effects have changed" in page.text
    assert f"Preempts 2 workers of {borrower.key}." in page.context["effects"]
    edit = {"spec": {"guaranteed": 2}, "version": settings["version"]}
    answer = post(operator, "queues/vision", {**edit, "digest": first["shown"]})
    assert (answer.status_code, answer.json()["preview"]["digest"]) == (409, page.context["shown"])
    assert kube.get(GPU_QUEUES, "vision").spec.guaranteed == 0

    assert operator.post(path, {**settings, "shown": page.context["shown"], "reason": "budget"}).status_code == 302
    team.running("arrival")


def test_a_submission_with_a_digest_preempts_nobody_who_was_not_in_its_preview(submitter, live, team):
    live(machines(1))
    urgent = manifest("urgent", priority=5)
    digest = post(submitter, "previews/job", urgent).json()["digest"]
    victim = team.start()
    now = post(submitter, f"jobs?digest={digest}", urgent).json()["preview"]
    assert (now["effects"][-1], team.job("urgent")) == (f"Preempts 1 worker of {victim.key}.", None)
    assert post(submitter, f"jobs?digest={now['digest']}", urgent).status_code == 201


def test_a_fault_is_not_injected_under_work_that_its_preview_did_not_name(operator, fleet, team, kube, fault_menu):
    def look():
        return operator.get("/api/v1/previews/inject", {"target": "a1", "fault": "ecc"}).json()

    fleet(machines(1))
    fault_menu()
    first = look()
    assert first["effects"] == [
        "Asks a1 to play ecc. A GPU's memory has a double-bit error; a reset cures it.",
        "No work runs on a1.",
    ]
    pod = team.plain_pod("notebook", "a1")
    now = post(operator, "nodes/a1/inject", {"fault": "ecc", "digest": first["digest"]}).json()["preview"]
    assert (now["effects"][-1].endswith(f"can stop what runs there: {pod.key}."), look()["acts"]) == (True, True)
    assert post(operator, "nodes/a1/inject", {"fault": "ecc", "digest": now["digest"]}).status_code == 200
    assert not look()["acts"]


def test_every_route_that_changes_something_takes_a_previews_digest(operator):
    schema = operator.get("/api/v1/openapi.json").json()

    def takes_digest(operation):
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
        named = re.findall(r"#/components/schemas/(\w+)", str(body))
        fields = [schema["components"]["schemas"][name]["properties"].get("digest", {}) for name in named]
        query = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
        return "digest" in query or any("preview" in each.get("description", "") for each in fields)

    writes = [
        (path, each) for path, methods in schema["paths"].items() for verb, each in methods.items() if verb != "get"
    ]
    others = {path.removeprefix("/api/v1/") for path, each in writes if not takes_digest(each)}
    steps_of_a_push = {
        "artifacts/tags",
        *(f"artifacts/uploads/{{digest}}{end}" for end in ("", "/missing", "/chunks/{number}")),
    }
    assert {path for path in others if not path.startswith("previews/")} == {
        "logout",
        "progress",
        "sites/exchange",
        "notifications",  # a person's own preferences
        "notifications/destinations/{name}/test",
        # These touch no cluster, and take the template's version instead.
        *(f"templates{end}" for end in ("", "/{namespace}/{name}", "/{namespace}/{name}/delete")),
        # Nor do these, which refuse to change a final statement unless `restate` is set.
        *("prices", "prices/{number}/delete"),
        *("what-if", "what-if/{number}/cancel"),  # a replay changes nothing
        *steps_of_a_push,
    }


def test_a_form_prepares_its_manifest_once(submitter, form, team, monkeypatch):
    monkeypatch.setattr(jobs, "check_text", checking := Mock(wraps=jobs.check_text))
    assert submitter.post(SUBMIT, {**form, "accepted": "unseen"}).status_code == 302
    assert checking.call_count == 1
    page = submitter.post(SUBMIT, {**form, "name": "tiny", "gpu_memory": "40", "accepted": "unseen"})
    assert (list(page.context["form"].errors), team.job("tiny")) == (["gpu_memory"], None)


def test_a_bulk_action_whose_effects_on_one_node_have_changed_touches_none(operator, kube):
    selection = {"action": "cordon", "_selected_action": [bare_node(kube, name).name for name in ("n1", "n2")]}
    digest = operator.post(NODE_LIST, selection).context["shown"]
    nodes.cordon(kube, "n2", "leaking", "ada")
    page = operator.post(NODE_LIST, {**selection, "digest": digest, "reason": "fans"})
    assert (page.context["changed"], kube.get(NODES, "n1").spec.unschedulable) == (True, False)
    assert any('in place of "leaking" by ada' in line for line in page.context["effects"])
    operator.post(NODE_LIST, {**selection, "digest": page.context["shown"], "reason": "fans"})
    assert [nodes.cordon_state(node)["reason"] for node in kube.list(NODES)] == ["fans", "fans"]


def test_a_change_between_the_comparison_and_the_write_is_caught_too(fleet, kube):
    bare_node(kube, "n1")

    def plan():
        return nodes.plan_cordon(ActionContext(kube), "n1")

    made = plan()
    kube.patch(NODES, "n1", {"metadata": {"labels": {"harmless": "yes"}}})
    assert carry_out(plan, "fan", "bob", made.preview.digest, made).message == "n1 is cordoned"
    made = plan()
    nodes.cordon(kube, "n1", "leaking", "ada")
    with pytest.raises(EffectsChanged):
        carry_out(plan, "cable", "bob", made.preview.digest, made)
    assert nodes.cordon_state(kube.get(NODES, "n1"))["reason"] == "leaking"


def test_work_that_comes_and_goes_does_not_stop_a_cordon_and_a_dead_node_is_not_said_to_run_any(fleet, kube):
    bare_node(kube, "n1")
    idle, dead = (
        nodes.plan_cordon(ActionContext(kube, lambda _, sight=sight: sight), "n1").preview
        for sight in (
            NodeObservation(free={"card": 8}),
            NodeObservation(dead=True, holders={"team/train-0": "team/train"}),
        )
    )
    assert idle.digest == dead.digest
    assert dead.sentences == [
        "Dead, and will take no work when it is back either: n1.",
        "Nothing is evicted.",
        "Nobody can tell what has become of 1 pod of team/train on n1. A cordon moves nothing.",
    ]


def test_a_release_names_the_cordon_that_keeps_the_node_out_and_a_drain_the_reason_that_it_replaces(operator, kube):
    bare_node(kube, "n1")
    nodes.cordon(kube, "n1", "leaking", "ada")
    repair = kube.create(NODE_REPAIRS, {"metadata": {"name": "r1"}, "spec": {"node": "n1"}})
    kube.write_status(NODE_REPAIRS, repair, RepairStatus(RepairPhase.QUARANTINED, "its burn-in failed"))
    assert preview(operator, "release-repair", "r1")["effects"] == [
        "Ends the quarantine of n1 with no burn-in, but the cordon by ada keeps it out of service.",
        "n1 was quarantined because its burn-in failed.",
    ]
    assert preview(operator, "drain", "n1")["effects"][0] == (
        'Already cordoned: n1. Your reason is put on the cordon, in place of "leaking" by ada.'
    )
    unseen = post(operator, "nodes/n1/drain", {"reason": "cables"}).json()
    assert unseen["warnings"] == ['the cordon\'s earlier reason, "leaking" by ada, is replaced']


def test_an_action_that_would_do_nothing_or_be_refused_says_so_and_offers_no_button(operator, kube):
    bare_node(kube, "n1")
    for action, target, sentence in [
        ("uncordon", "n1", "Not cordoned: n1."),
        ("resume", "automation", "Automation is not paused."),
        ("cancel", "default/gone", "Will be refused: there is no job default/gone."),
    ]:
        seen = preview(operator, action, target)
        assert (seen["effects"], seen["acts"]) == ([sentence], False)
    page = operator.post(NODE_LIST, {"action": "uncordon", "_selected_action": "n1"}).text
    assert ("This would change nothing." in page, "Uncordon n1</button>" in page) == (True, False)


def test_a_form_that_is_sent_twice_submits_once_and_says_so_both_times(submitter, team, form):
    form |= {"accepted": "unseen", "once": submitter.get(SUBMIT).context["once"]}
    assert f'name="once" value="{form["once"]}"' not in submitter.get(SUBMIT).text
    first, second = (submitter.post(SUBMIT, form, follow=True) for _ in range(2))
    assert told(first) == told(second) == [f"{team.key('train')} is submitted."]
    assert first.redirect_chain == second.redirect_chain
    assert (len(team.jobs()), AuditEntry.objects.count()) == (1, 1)
    submitter.post(SUBMIT, {**form, "name": "edited"})
    assert len(team.jobs()) == 2


def test_a_call_acts_once_for_one_key_and_one_caller_and_a_refusal_can_be_tried_again(operator, login, kube):
    def cordon(browser, key="k1"):
        return post(browser, "nodes/n1/cordon", {"reason": "fan"}, headers={"Idempotency-Key": key})

    assert cordon(operator).status_code == 404
    bare_node(kube, "n1")
    first = cordon(operator).json()
    nodes.uncordon(kube, "n1", "", "")
    assert (cordon(operator).json(), kube.get(NODES, "n1").spec.unschedulable) == (first, False)
    assert cordon(login("viewer")).status_code == 403
    assert (cordon(operator, "k2").status_code, kube.get(NODES, "n1").spec.unschedulable) == (200, True)


@pytest.mark.django_db(transaction=True)
def test_a_repeat_that_overtakes_the_first_request_waits_for_its_answer(monkeypatch):
    user, served, serving, waiting, answered = person("operator"), [], Event(), Event(), Event()

    @idempotency.idempotent
    def view(_request):
        served.append(1)
        serving.set()
        assert waiting.wait(60)
        return JsonResponse({"times": len(served)})

    def send():
        request = RequestFactory().post("/api/v1/any", {}, "application/json", headers={"Idempotency-Key": "k"})
        request.user = user
        return view(request).content

    def send_first():
        try:
            return send()
        finally:
            connection.close()
            answered.set()

    monkeypatch.setattr(idempotency, "sleep", lambda _: waiting.set() or answered.wait(60))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(send_first)
        assert serving.wait(60)
        assert send() == first.result() == b'{"times": 1}'
    assert Receipt.objects.count() == 1


def test_a_name_whose_checkpoint_an_earlier_job_wrote_is_said_to_be_barred_until_that_is_mended(
    submitter, live, team, form
):
    live(machines(1))
    name = f"{team.key('train')}/checkpoint"
    Tag.objects.create(name=name, digest="sha256:" + "0" * 64, owner="an-earlier-uid", job=team.key("train"), epoch=3)

    def outlook(**fields):
        return submitter.post(f"{SUBMIT}preview/", {**form, **fields}).json()["preview"]

    barred = outlook()
    assert (barred["starts"], barred["position"], barred["nodes"]) == (False, 0, [])
    assert "belongs to an earlier job of the same name" in barred["message"]
    assert ("Not submitted yet: it could not start" in submitter.post(SUBMIT, form).text, team.jobs()) == (True, [])

    taking = outlook(take_over="yes")
    assert (taking["starts"], taking["details"][-1]) == (True, {"kind": "take-over", "subject": name})
    assert Tag.objects.get().owner == "an-earlier-uid"

    digest = submitter.get("/api/v1/artifacts/tags/removal", {"target": name}).json()["digest"]
    Tag.objects.update(digest="sha256:" + "1" * 64)
    stale = post(submitter, "artifacts/tags/remove", {"tag": name, "digest": digest})
    assert (stale.status_code, outlook()["starts"]) == (409, False)
    post(submitter, "artifacts/tags/remove", {"tag": name, "digest": stale.json()["preview"]["digest"]})
    assert outlook()["starts"]


def test_a_job_that_restarts_after_the_preview_is_cancelled_all_the_same(operator, team, kube):
    job = team.submit()
    job = write_status(kube, job, steps.admitted(job, ("a1",), "a1", NOW))
    shown = preview(operator, "cancel", job.key)
    write_status(kube, job, steps.ended(job, steps.AttemptEnd(steps.EndReason.WORKER_FAILED, "it crashed"), NOW))
    assert preview(operator, "cancel", job.key)["effects"][0] == f"Keeps {job.key} from starting again."
    assert post(operator, f"jobs/{job.key}/cancel", {"digest": shown["digest"]}).status_code == 200
    assert team.job() is None


def test_the_admin_repeats_an_actions_warning(operator, policies):
    path, queue = "/admin/dashboard/gpuqueue/add/", {"name": "q", "guaranteed": 0, "weight": 1, "namespaces": "zzz"}
    confirmed = {**queue, "shown": operator.post(path, queue).context["shown"], "reason": "new team"}
    assert "There is no namespace zzz." in told(operator.post(path, confirmed, follow=True))
