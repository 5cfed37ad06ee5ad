"""A whole console, reading exporters whose pages the tests write."""

import itertools

import pytest
from playwright.sync_api import expect

from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.idle import KEEP_UNTIL
from controllers.kube.resources import EVENTS
from tests.pages.visitor import confirm, domain, never_reloaded, row
from tests.support import rig
from tests.support.builders import PATIENT, machines, manifest
from tests.support.running import Console
from tests.support.waiting import until
from tests.telemetry.support import busy, exporters, series

PLOTTED = "(plot) => plot.data?.map((trace) => trace.y)"
# How many of a canvas's pixels have the colour of this token.
PAINTED = """async (canvas, token) => {
  const wanted = (await import("/static/js/lib/colours.js")).resolveColour(token);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let found = 0;
  for (let at = 0; at < data.length; at += 4) found += `rgb(${data.slice(at, at + 3).join(", ")})` === wanted;
  return found;
}"""


@pytest.fixture(scope="module")
def site():
    with exporters({}) as served:
        yield served


@pytest.fixture(scope="module")
def console(plane, site, tmp_path_factory):
    url = f"http://user:hunter2@127.0.0.1:{site.port}/{{node}}/metrics"
    settings = {"dcgm_url": url, "telemetry_seconds": 0.5, "telemetry_timeout": 2, "idle_seconds": 1, **PATIENT}
    state = tmp_path_factory.mktemp("telemetry") / "state"
    with Console(state, "--kubeconfig", plane.kubeconfig, installation_id=rig.INSTALLATION_ID, **settings) as running:
        yield running


def test_an_operator_sees_that_eight_notebooks_each_hold_a_whole_card_at_4_percent(visitor, console, site, fleet, team):
    fleet([*machines(1, gpus=8), *machines(1, gpus=2, domain="b")])
    names = [f"notebook-{number}" for number in range(8)]
    for name in names:
        job = manifest(name, nodeSelector={"gpucloud.dev/domain": "a"})
        job["metadata"]["namespace"] = team.namespace
        assert console.request("POST", "/api/v1/jobs", job).status == 201
    pods = [team.running(name).key for name in names]
    reading = busy(*[4] * 8, pods=pods) + series("DEV_CLOCKS_EVENT_REASONS", 0x20) + series("DEV_ECC_DBE_VOL_TOTAL", 2)
    site.pages |= {"a1": reading, "b1": 500}

    page = visitor.open("/")
    idle = page.locator("#idle")
    expect(idle).to_contain_text("8 cards, held by 8 pods")
    submitter = console.feed("jobs")["items"][pods[3]]["submittedBy"]
    for shown in ("notebook-3", "4%", "1 card", "a1 · GPU 3", team.namespace, submitter):
        expect(idle.locator(f'tr[data-key="{pods[3]}"]')).to_contain_text(shown)
    expect(idle).to_contain_text("Not read: b1. dcgm-exporter answers with HTTP 500")
    assert 'gpucloud_gpus_idle{unit="card"} 8' in console.request("GET", "/metrics").data.decode()

    page.get_by_role("radio", name="Utilisation").check()
    expect(row(page, "a1")).to_contain_text("4%, 4%")
    expect(row(page, "b1")).to_contain_text("no reading")
    until(
        lambda: all(domain(page, "a").locator("canvas").evaluate(PAINTED, token) > 100 for token in ("busy-0", "idle"))
    )
    assert domain(page, "b").locator("canvas").evaluate(PAINTED, "busy-0") < 100

    node = visitor.open("/nodes/a1/")
    card = node.locator(".telemetry")
    for shown in (
        "simulated",
        "notebook-0",
        "Held but idle",
        "Throttled: heat",
        "2 uncorrected ECC",
        "Memory: no reading",
    ):
        expect(card).to_contain_text(shown)
    site.pages["a1"] = busy(*[4] * 8, pods=pods[::-1])
    expect(node.locator("#gpus .card b")).to_have_text(names[::-1])
    site.pages["a1"] = 503
    expect(idle).to_contain_text("Unknown: no GPU reports its utilisation")
    expect(card).to_contain_text("answers with HTTP 503. The last reading is")
    site.pages["a1"] = busy(*[97] * 8, pods=pods)
    plot = card.get_by_role("img", name="Utilisation")
    until(lambda: {4, None, 97} == set((plot.evaluate(PLOTTED) or [[]])[0]))
    card.get_by_text("As a table").click()
    expect(card.locator("tbody tr").first).to_contain_text("GPU 097%no reading")
    expect(idle).to_contain_text("No GPU with a reading is held and idle")

    job = visitor.open(f"/jobs/{pods[0]}/")
    plot = job.locator(".telemetry").get_by_role("img", name="Utilisation")
    until(lambda: {4, None, 97} == set((plot.evaluate(PLOTTED) or [[]])[0]))
    assert never_reloaded(page, node, job)
    logs = "".join(path.read_text() for path in console.state.rglob("*.log"))
    assert logs
    assert "hunter2" not in f"{logs}{console.output}{console.feed('telemetry')}"


@pytest.mark.parametrize(("path", "status"), [("nodes/a1?span=1y", 400), ("nodes/A_1", 404), ("jobs/a/b?since=x", 400)])
def test_a_bad_question_is_refused_with_the_cause(console, path, status):
    answer = console.request("GET", f"/api/v1/telemetry/{path}")
    assert (answer.status, bool(answer.json()["error"])) == (status, True)


def test_an_idle_job_is_warned_kept_and_suspended_by_its_queue_and_by_hand(visitor, site, fleet, team, policies):
    fleet(machines(1))
    job = team.start("notebook")
    watts = (70 + number / 1000 for number in itertools.count())
    site.pages["a1"] = lambda _: busy(2, pods=[job.key]) + series("DEV_POWER_USAGE", next(watts), pod=job.key)
    listing, page = visitor.open("/"), visitor.open(f"/jobs/{job.key}/")
    listed, banner = listing.locator("#idle tr", has_text=job.key), page.get_by_role("region", name="Idle GPUs")

    confirm(listing, f"Warn {job.key}", "This warning suspends nothing")
    expect(listed).to_contain_text("Warned")
    expect(banner).to_contain_text("It leaves GPUs idle")
    confirm(listing, f"Suspend {job.key}", "Its owner is told why")
    expect(banner).to_contain_text("Suspended for idle GPUs")
    confirm(page, "Resume", "again")
    team.running("notebook", epoch=2)
    expect(banner).to_be_hidden()

    policies.queue("default", idleSeconds=1, idleGraceSeconds=3600)
    expect(banner).to_contain_text("Idle: it will be suspended in 59 min")
    expect(listed).to_contain_text("Suspends in")
    page.get_by_role("button", name="Keep it").click()
    page.get_by_role("textbox", name="For how long").fill("8h")
    expect(page.get_by_role("dialog")).to_contain_text(f"Keeps {job.key} for 8 h")
    page.keyboard.press("Enter")
    expect(banner).to_be_hidden()
    expect(listed).to_contain_text("Kept for 7 h 59 min")

    team.kube.patch(GPU_QUEUES, "default", {"spec": {"idleGraceSeconds": 1}})
    team.kube.patch(GPU_JOBS, job.key, {"metadata": {"annotations": {KEEP_UNTIL: None}}})
    expect(banner).to_contain_text("so its queue's idle policy suspended it")
    wanted = {"IdleWarning", "IdleSuspended"}
    until(lambda: wanted <= {event.reason for event in team.kube.list(EVENTS, team.namespace)})
    assert never_reloaded(listing, page)
