import re
import time

import yaml
from playwright.sync_api import expect

from controllers.api import names
from controllers.api.healthcheck import CHECK_RUNS, HEALTH_CHECKS
from controllers.api.signal_rules import THERMAL_THROTTLE
from controllers.api.signals import SignalKind, rule_signal
from controllers.cli.main import main as gpuctl
from controllers.health.diagnosis import acceptance
from controllers.health.raising import raise_signal
from controllers.kube.resources import NODES
from controllers.lab.simulators.faults import damage
from controllers.lab.simulators.faults.repairs import CURED_BY, HOLD, INCURABLE
from tests.console.support import report
from tests.pages.nodes import annotate
from tests.pages.visitor import MARKUP, Visitor, column, confirm, inside, never_reloaded, row
from tests.support import rig
from tests.support.builders import machines
from tests.support.waiting import until


def test_an_injected_fault_crosses_the_board_to_healthy_and_leaves_its_timeline(
    visitor, fleet, team, plane, kubelets, fault_menu
):
    fleet(machines(3))
    fault_menu()
    job = team.start(workers=2)
    name = job.status.nodes[0]
    annotate(team.kube, name, HOLD, "true")
    node, page = visitor.open(f"/nodes/{name}/"), visitor.open("/health/")
    expect(page.locator("#repair-timeline")).to_contain_text("Inject a fault to see one")
    with rig.fault_injector(plane, kubelets):
        page.get_by_role("button", name="Inject a fault").click()
        page.get_by_label("Machine", exact=True).select_option(name)
        page.get_by_label("falls off the bus").check()
        expect(page.locator("#faults-effects")).to_contain_text(f"Asks {name} to play off-bus")
        expect(page.locator("#faults-effects")).to_contain_text(job.key)
        page.get_by_role("button", name="Inject", exact=True).click()
        expect(column(page, "Remediating")).to_contain_text("Times out in")
    expect(page.locator(".slot")).to_have_text([name, "free"])
    expect(node.locator("#state")).to_contain_text("Remediating")
    expect(node.locator("#repair")).to_contain_text("A GPU fell off the bus (Xid 79")

    page.locator(".repair").focus()
    annotate(team.kube, name, HOLD, None)
    expect(column(page, "Finished").locator(".repair")).to_contain_text("Healthy")
    expect(page.locator(".repair")).to_be_focused()
    assert [(state, distance > 0) for state, distance in page.evaluate("slides")][-1] == ("Finished", True)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(rf"\?repair={name}-1$"))
    told = ["Off the bus · Xid 79", "Verdict", "Cordoned", "Draining", "Reboot passed", "Burn-in passed", "Healthy"]
    expect(page.locator(".repair-timeline strong")).to_have_text(told)
    expect(page.locator(".repair-timeline code")).to_contain_text("GPU has fallen off the bus")
    with page.context.new_page() as incident:  # the worker may have died with its GPU before the drain began
        incident.goto(page.get_by_role("link", name="Incident and cost").get_attribute("href"))
        stopped = incident.locator("[data-kind=eviction]").get_by_role("link", name=job.key).first
        expect(stopped).to_have_attribute("href", f"/jobs/{job.key}/")

    expect(node.locator("#fault-history")).to_contain_text("It passed its burn-in")
    with node.expect_download() as download:
        node.get_by_role("link", name=re.compile("Export 0000:18:00.* as CSV")).click()
    assert "GPU has fallen off the bus" in download.value.path().read_text()
    confirm(node, "Drain", "Nothing is evicted")
    expect(column(page, "Finished")).to_contain_text("Drained")
    assert never_reloaded(page, node)


def test_the_grid_tells_a_job_from_a_machine_and_a_quarantine_is_released(browser, console, login, fleet, kube):
    fleet(machines(4))
    annotate(kube, "a4", CURED_BY, INCURABLE)
    calm = Visitor(browser, console.url, storage_state=login, reduced_motion="reduce")
    page = calm.open("/health/")
    expect(page.locator("#grid")).to_contain_text("No recent fault")
    confirm(page, "Pause automation", "No machine is cordoned")
    try:
        expect(page.locator("#limits")).to_contain_text("Paused by operator: a reason")
        for node in ("a1", "a2", "a3"):
            report(kube, node, SignalKind.APP_FAULT, job=MARKUP)
        report(kube, "a4", SignalKind.MEMORY_ECC, message=MARKUP, device=MARKUP, reboot=True)
        expect(column(page, "Condemned")).to_contain_text("Automation is paused")
        expect(page.locator(".blamed").get_by_role("img", name="blamed on a job")).to_have_count(3)
        expect(page.locator("td.condemned").get_by_role("img", name="counts against")).to_have_count(1)
        expect(page.get_by_role("button", name="Inject a fault")).to_be_hidden()
        confirm(page, "Resume automation", "Lets 1 repair go on")
    finally:
        console.request("POST", "/api/v1/automation/resume")
    expect(column(page, "Quarantined")).to_contain_text("GPUCLOUD_REIMAGE_WEBHOOK is not set")
    expect(column(page, "Quarantined").locator("li")).to_have_text(["✓Reboot", "✕Burn-in", "↷Reimage"])
    expect(page.locator(".alerts")).to_contain_text("Ticket")
    others = [calm.open(path) for path in ("/nodes/a4/", "/admin/dashboard/noderepair/")]
    for each, part in zip((page, *others), (".repair-timeline code", "#fault-history h3 code", "#table"), strict=True):
        expect(each.locator(part)).to_contain_text(MARKUP)
        assert each.evaluate("[window.ran, document.querySelector('main img[src=x]')]") == [None, None]
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    confirm(page, "Release", "Returns a4 to service with no burn-in")
    expect(column(page, "Finished")).to_contain_text("Healthy")
    assert page.evaluate("slides") == []
    calm.leave()


def test_checks_show_a_slow_card_and_a_check_that_cannot_run_and_a_held_node_is_admitted(visitor, console, fleet, kube):
    fleet(machines(4, gpus=4))
    annotate(kube, "a2", damage.SLOW_CARD, "1=0.5")
    annotate(kube, "a4", damage.CHECK_TROUBLE, "junk")
    page = visitor.open("/health/?view=checks")
    expect(page.locator("#checks-empty")).to_contain_text("No HealthCheck yet")
    example = yaml.safe_load(page.locator(".example").inner_text())
    example["spec"] |= {"image": "burn:1", "onJoin": True, "minShortfallPercent": 20}
    # A node that joined in the same second as the check would count as new, and be held.
    until(lambda: time.time() >= max(map(acceptance.joined_at, kube.list(NODES))) + 1.05)
    kube.create(HEALTH_CHECKS, example)

    expect(page.locator("#checked a.Slow")).to_have_attribute("href", "/nodes/a2/")
    strip = page.locator("li.measure", has_text="bf16")
    outlier = strip.get_by_role("link", name=re.compile(r"a2 GPU 1: .* \d\d% slower"))
    expect(outlier).to_have_count(1)
    until(lambda: inside(outlier.bounding_box(), strip.locator(".too-slow")))
    expect(page.locator(".finding", has_text="This counts against no machine")).to_contain_text("a4")
    metrics = console.request("GET", "/metrics").data.decode()
    assert {"gpucloud_slow_gpus 1.0", "gpucloud_nodes_in_acceptance 0.0"} <= set(metrics.splitlines())
    assert 'gpucloud_checked_nodes{state="NotRun"}' in metrics
    assert 'gpucloud_check_broken{check="gpu"} 0.0' in metrics
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.locator("#checked a[tabindex='0']").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page.locator("#node-checks tr", has_text="GPU 1")).to_contain_text("▼")
    expect(page.locator("#warnings")).to_contain_text("slower than others of its model")
    expect(page.locator("#fault-history")).to_contain_text("None on record")
    expect(page.locator("#checks-title")).to_contain_text("simulated")
    confirm(page, "Check now", "Runs gpu on a2")
    until(lambda: any(run.spec.requested_by for run in kube.list(CHECK_RUNS)))

    kube.patch(NODES, "a4", {"spec": {"taints": [{"key": names.UNCHECKED_TAINT, "effect": "NoSchedule"}]}})
    held, nodes = visitor.open("/nodes/a4/"), visitor.open("/admin/dashboard/node/")
    expect(row(nodes, "a4")).to_contain_text("In acceptance")
    expect(held.locator("#repair")).to_contain_text("Held for acceptance")
    expect(held.locator("#node-checks")).to_contain_text("could not test")
    confirm(held, "Admit", "take work without having passed")
    expect(row(nodes, "a4")).not_to_contain_text("In acceptance")


# What the ledger would hold after a week in which w3 failed one job a day, and each of eight machines ran one.
A_BAD_WEEK = """
import time
from dashboard.models import Loss, NodeWork
for ago in range(1, 8):
    at = time.time() - 86400 * ago
    for node in range(1, 9):
        NodeWork.objects.create(day=at // 86400, team="week", size=0, node=f"w{node}", starts=1, seconds=60)
    Loss.objects.create(
        attempt=ago, job=f"week/j{ago}", epoch=1, nodes=" w3 ", admitted=at - 60, started=True, ended=at, source=ago,
        reason="WorkerFailed", message=%r, kind="failures", parts=[], counted_until=at,
    )
"""


def test_the_watch_list_has_warnings_apart_from_faults_and_a_machine_that_keeps_failing_jobs(
    visitor, console, fleet, kube, monkeypatch, capsys
):
    fleet(machines(8, domain="w"))
    page = visitor.open("/health/")
    page.get_by_role("radio", name="Watch list").check()
    expect(page.locator("#ranking")).to_contain_text("No machine stands out")
    raise_signal(kube, rule_signal(THERMAL_THROTTLE, "w1", time.time(), MARKUP, "0000:18:00"), "hot")
    console.manage("shell", "-c", A_BAD_WEEK % MARKUP)
    expect(page.locator(".warning")).to_contain_text(["Heat keeps a GPU slow"])
    expect(page.get_by_role("img", name="7 failures, where 0.9 were expected")).to_be_visible()
    page.get_by_text("The evidence").click()
    expect(page.locator(".lemon tbody tr")).to_contain_text([MARKUP] * 7)
    assert (page.url.endswith("?view=watch"), page.evaluate("window.ran")) == (True, None)
    page.get_by_role("radio", name="Repairs").check()
    expect(page.locator("#grid")).to_contain_text("No recent fault")
    expect(page.locator(".toolbar").get_by_role("link", name="Doctor")).to_have_attribute("href", "/doctor/")

    metrics = console.request("GET", "/metrics").data.decode().splitlines()
    assert {"gpucloud_nodes_failing_jobs 1.0", 'gpucloud_nodes_warned{rule="ThermalThrottle"} 1.0'} <= set(metrics)
    monkeypatch.setenv("GPUCLOUD_URL", console.url)
    monkeypatch.setenv("GPUCLOUD_TOKEN", console.token)
    assert [gpuctl(["ranking", *node]) for node in ([], ["w3"], ["w1"])] == [0, 0, 1]
    printed = capsys.readouterr()
    assert re.search(r"^w3 .* 7 +0.88 ", printed.out, re.M)
    assert (printed.out.count("week/j"), printed.err) == (7, "gpuctl: w1 is not in the ranking\n")
