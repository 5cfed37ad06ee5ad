import re

from playwright.sync_api import expect

from controllers.api.gpujob import GPU_JOBS
from controllers.cli.cluster_jobs import ClusterJobs
from controllers.kube.resources import NODES
from controllers.lab.fleets import home
from controllers.scheduling.explain.statements import TOLD_IN_FULL
from tests.pages.visitor import Visitor, domain, inside, never_reloaded, painted
from tests.support.builders import machines
from tests.support.waiting import until


def test_a_waiting_gang_says_why_then_flies_to_its_nodes_and_back_when_it_loses_one(visitor, fleet, team, kube):
    fleet(home())
    first = team.start("first", workers=5)
    queue = visitor.open("/queue/")
    team.submit("second", workers=5)
    block = queue.locator(".queued-job", has_text="second")
    expect(block).to_contain_text("Needs 5 GPUs, 3 free")

    for pod in team.pods(first):
        team.end(pod, 0)
    expect(queue.locator(".chip", has_text="second")).to_be_visible()
    assert inside(until(lambda: queue.evaluate("moves"))[0]["to"], domain(queue, "shelf"))

    for name in ("thor-1", "spark-1", "spark-2", "orin-nx-1"):
        kube.patch(NODES, name, {"spec": {"unschedulable": True}})
    kube.delete(NODES, kube.get(NODES, "thor-2"))
    expect(block).to_be_visible()
    assert inside(until(lambda: queue.evaluate("moves[1]"))["to"], queue.locator(".lane"))
    assert never_reloaded(queue)


def test_nothing_flies_for_somebody_who_asks_for_reduced_motion(browser, console, login, fleet, team):
    fleet(home())
    calm = Visitor(browser, console.url, storage_state=login, reduced_motion="reduce")
    queue = calm.open("/queue/")
    team.submit(workers=5)
    expect(queue.locator(".chip", has_text="train")).to_be_visible()
    until(lambda: painted(queue, "shelf"))
    assert queue.evaluate("[moves, document.getAnimations()]") == [[], []]
    calm.leave()


def test_a_job_has_one_colour_on_every_page_and_its_neighbours_have_others(visitor, fleet, team):
    fleet(machines(2, gpus=3))
    names = [f"job-{number}" for number in range(6)]
    for name in names:
        team.submit(name)
    nodes = {name: team.running(name).status.nodes[0] for name in names}

    def colours(path, selector, expected):
        found = visitor.open(path).locator(selector)
        expect(found).to_have_count(expected)
        pairs = found.evaluate_all("(all) => all.map((each) => [each.textContent, each.style.cssText])")
        return {re.search(r"job-\d", text)[0]: re.search(r"owner-\d", style)[0] for text, style in pairs}

    on_fleet = colours("/", "a.holder", 6)
    assert len(set(on_fleet.values())) == 6
    assert colours("/queue/", "#lanes .chip", 6) == on_fleet
    assert colours("/nodes/a2/", ".card.taken", 3) == {name: on_fleet[name] for name in names if nodes[name] == "a2"}


def test_a_job_far_back_in_line_is_told_its_place_wherever_its_owner_asks(visitor, console, fleet, team, kube):
    fleet(machines(1))
    team.start("first", activeDeadlineSeconds=3600)
    depth = TOLD_IN_FULL + 3
    last = [team.submit(f"job-{number}", activeDeadlineSeconds=3600) for number in range(depth)][-1]
    assert team.when(last.name, lambda status: status.far_back).status.position == 0

    page = visitor.open(f"/jobs/{last.key}/")
    expect(page.locator("#scheduling")).to_contain_text(f"Position{depth} in default")
    expect(page.locator("#scheduling")).to_contain_text("It waits its turn in the queue default; needs 1 GPU, 0 free")
    expect(page.locator("#scheduling")).to_contain_text(f"In about {depth} h")
    kube.delete(GPU_JOBS, team.job("job-0"))
    expect(page.locator("#scheduling")).to_contain_text(f"Position{depth - 1} in default")

    def listed(name):
        rows = console.request("GET", f"/api/v1/jobs?q={name}&namespace={team.namespace}").json()["jobs"]
        return [row["explanation"]["position"] for row in rows if row["name"] == name and row["explanation"]]

    until(lambda: (listed("job-1"), listed(last.name)) == ([1], [depth - 1]))
    until(lambda: ClusterJobs(kube, team.namespace).why(last.name)["position"] == depth - 1)

    lane = visitor.open(f"/queue/?job={last.key}").locator('.lane[data-key="default"]')
    expect(lane.locator(".position")).to_have_text([*"123456", str(depth - 1)])
    expect(lane.get_by_role("link", name=f"and {depth - 8} more")).to_be_visible()


def test_a_cause_that_holds_up_several_jobs_is_given_once_in_a_lane(visitor):
    cause = "the maintenance fans has a1"
    messages = [f"needs 1 GPU, 0 free; {cause}", f"needs 2 GPUs, 0 free; a2 is cordoned; {cause}"]
    script = """async (messages) => {
      const { withoutRepeats } = await import("/static/js/scheduling/queued-job.js");
      const said = new Set();
      return messages.map((message) => withoutRepeats(message, said));
    }"""
    shown = visitor.open("/queue/").evaluate(script, messages)
    assert shown == [messages[0], "needs 2 GPUs, 0 free; a2 is cordoned; otherwise as above"]
