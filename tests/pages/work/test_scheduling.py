"""Queues, explanations and previews, with the real worker behind them."""

import re

from playwright.sync_api import expect

from controllers.api import names
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.kube.resources import PODS
from controllers.lab.fleets import home
from controllers.lab.simulators.kubelet.pods import STOP_SECONDS
from controllers.nvidia.names import GPU_RESOURCE
from tests.pages.visitor import domain, inside, never_reloaded, row
from tests.support.builders import machines
from tests.support.waiting import until


def lane(page, name):
    return page.locator(f'.lane[data-key="{name}"]')


def test_a_lane_shows_its_quota_and_each_gangs_position_blocker_remedy_and_estimate(visitor, fleet, team, policies):
    fleet(home())
    policies.queue("vision", guaranteed=3, limit=7, weight=2)
    first = team.start("first", workers=5, queue="vision", activeDeadlineSeconds=4 * 3600, priority=9)
    team.submit("early", workers=4, queue="vision")
    team.submit("urgent", workers=3, queue="vision", priority=5)
    team.submit("lost", queue="nowhere")
    page = visitor.open("/queue/")
    vision = lane(page, "vision")
    expect(vision.locator(".quota-legend > span")).to_have_text(["3 of 3 guaranteed", "2 borrowed", "limit 7"])
    expect(vision.locator(".queued-job strong")).to_have_text(["urgent", "early"])
    expect(vision.locator(".position")).to_have_text(["1", "2"])
    head = vision.locator(".queued-job").first
    expect(head).to_contain_text("Needs 3 GPUs; the queue vision holds 5 of its limit of 7")
    expect(head).to_contain_text("raise the limit to 8")
    expect(head).to_contain_text(f"In about 4 h modelled · based on the deadline of {first.key}")
    expect(lane(page, "nowhere")).to_contain_text("There is no queue nowhere")
    expect(page.locator(".headroom thead th")).to_have_text(["Workers", "shelf", "desk", "bench", "Spread"])
    expect(page.locator('.headroom tr[data-key="1"] td')).to_have_text(["0", "2", "1", "3"])

    head.click()
    expect(page.locator("#scheduling")).to_contain_text("Position1 in vision")
    expect(page.locator("#scheduling")).to_contain_text(f"Based on the deadline of {first.key}")


def test_the_form_previews_as_one_types_asks_before_preempting_and_the_victim_flies_back(visitor, fleet, team):
    fleet(machines(2))
    victim = team.start("slow", workers=2, checkpointGraceSeconds=600, podAnnotations={STOP_SECONDS: "600"})
    stubborn = team.pods(victim)
    queue, form = visitor.open("/queue/"), visitor.open("/admin/dashboard/gpujob/add/")
    preview = form.locator("#preview")
    for group in ("Queue and timing", "Advanced"):
        form.get_by_text(group).click()
    for label, text in {"Namespace": team.namespace, "Workers": "2", "Gradient size": "50 GB"}.items():
        form.get_by_label(label, exact=True).fill(text)
    expect(preview).to_contain_text("Needs 2 GPUs, 0 free")
    form.get_by_label("Priority").fill("5")
    expect(preview).to_contain_text(f"Victims{victim.key}2 workers")
    expect(preview).to_contain_text("2 s for 50 GB modelled")
    expect(queue.locator(".chip", has_text="slow")).to_be_visible()

    form.get_by_label("Name", exact=True).fill("urgent")
    form.get_by_label("Image").fill("trainer:1")
    form.keyboard.press("Enter")
    expect(form.get_by_role("alert")).to_contain_text(f"{victim.key} loses 2 workers on 2 GPUs")
    assert team.job("urgent") is None
    form.get_by_role("button", name="Preempt and submit").click()

    expect(queue.locator(".queued-job .pill")).to_have_text(["Preempted", "Preempting"])
    back = until(lambda: queue.evaluate("moves[0]"))
    assert (back["label"], inside(back["to"], lane(queue, "default"))) == ("slow", True)
    form.goto(f"/jobs/{team.key('urgent')}/")
    expect(form.locator("#scheduling")).to_contain_text(f"Victims{victim.key}")
    expect(form.locator("#ring")).to_contain_text("Within a, 25 GB/sBandwidth is assumed")

    for pod in stubborn:
        team.kube.delete(PODS, pod, grace_seconds=0)
    expect(queue.locator(".chip")).to_have_text(["urgent"])
    assert inside(until(lambda: queue.evaluate("moves[1]"))["to"], domain(queue, "a"))
    assert never_reloaded(queue)


def test_a_group_of_bare_pods_holds_its_gpus_and_has_a_page_without_cancel_or_logs(visitor, fleet, team):
    fleet(machines(2))
    container = {"name": "main", "image": "other:1", "resources": {"limits": {GPU_RESOURCE: 1}}}
    spec = {"schedulingGates": [{"name": names.GATE}], "containers": [container], "restartPolicy": "Never"}
    labels = {names.POD_GROUP: "sweep", names.POD_GROUP_SIZE: "2"}
    for name in ("one", "two"):
        team.kube.create(
            PODS, {"metadata": {"name": name, "namespace": team.namespace, "labels": labels}, "spec": spec}
        )
    page = visitor.open("/")
    holder = page.locator("a.holder")
    expect(holder).to_have_text([re.compile(f"{team.namespace}/sweep.*2 cards")])
    expect(page.locator("#page")).not_to_contain_text("group:")
    key = holder.get_attribute("data-key")
    holder.click()
    expect(page.locator("#details")).to_contain_text("Created forpod group sweep")
    expect(page.locator("#details")).to_contain_text("bare pods cannot be requeued")
    expect(page.locator("#ranks tbody tr")).to_have_count(2)
    expect(page.locator("#act, #log")).to_have_count(0)
    page.goto("/admin/dashboard/gpujob/")
    expect(row(page, key)).to_contain_text("pod group sweep")
    expect(row(page, key).get_by_role("checkbox")).to_have_count(0)


def test_an_operator_creates_edits_and_deletes_a_queue_each_after_a_preview(visitor, fleet, team, policies):
    fleet(machines(1))
    job = team.submit(queue="vision")
    page = visitor.open("/admin/dashboard/gpuqueue/")

    def confirm(effect, button):
        expect(page.locator(".effects")).to_contain_text(effect)
        page.get_by_role("textbox", name="Reason").fill("budget")
        page.get_by_role("button", name=button).click()

    page.get_by_role("link", name="Create vision").click()
    page.get_by_role("spinbutton", name="Limit").fill("4")
    page.get_by_role("button", name="Preview").click()
    confirm(f"Lets {job.key} start.", "Create a queue")
    expect(row(page, "vision")).to_contain_text("1 borrowedlimit 4")

    page.get_by_role("link", name="Edit vision").click()
    page.get_by_label("Guarantee").fill("1")
    page.keyboard.press("Enter")
    confirm("Guarantee: from 0 GPUs to 1 GPU.", "Save vision")
    expect(row(page, "vision")).to_contain_text("1 of 1 guaranteedlimit 4")

    page.get_by_role("link", name="Delete vision").click()
    confirm(f"{job.key} will keep running on 1 GPU.", "Delete vision")
    expect(row(page, "vision")).to_contain_text("No such queue")
    assert team.kube.list(GPU_QUEUES) == []
