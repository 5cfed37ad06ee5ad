import csv
import json
import math
import time

from playwright.sync_api import expect

from controllers.cli.main import main
from controllers.groups.objects import BATCH_JOBS
from controllers.util.times import rfc3339
from tests.pages.visitor import Visitor
from tests.support.builders import machines
from tests.support.waiting import until

REPLAY_MS = 150_000  # it runs at a low priority, beside the other tests' processes


def test_our_job_and_one_of_kueues_are_recorded_replayed_on_a_phone_and_exported(
    browser, console, login, fleet, team, tmp_path, monkeypatch, capsys
):
    fleet(machines(1, gpus=8, model="Only-Here"))
    team.start("ours", gpus=8)
    container = {"name": "main", "image": "other:1", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    spec = {"suspend": True, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
    metadata = {"name": "theirs", "namespace": team.namespace, "labels": {"kueue.x-k8s.io/queue-name": "007"}}
    theirs = team.kube.create(BATCH_JOBS, {"metadata": metadata, "spec": spec})

    def recorded():
        found = console.request("GET", "/api/v1/trace?last=1s").json().get("files", {})
        return (
            "/ours," in found.get("jobs.csv", "") and "/theirs," in found["jobs.csv"] and "Only" in found["nodes.csv"]
        )

    until(recorded, 60)
    since = math.ceil(time.time())
    someone = Visitor(
        browser, console.url, storage_state=login, viewport={"width": 390, "height": 844}, timezone_id="UTC"
    )
    page = someone.open("/what-if/")
    expect(page.locator("#status")).to_contain_text("No replay yet")
    until(lambda: time.time() > since + 2)
    expect(page.locator("#period")).to_contain_text("in your time zone")
    with page.expect_response("**/what-if/period?*"):
        page.get_by_role("group", name="Period").get_by_text("Other").click()
    page.get_by_label("To", exact=True).fill("")
    page.get_by_label("From", exact=True).fill(rfc3339(since).removesuffix("Z").removesuffix(":00"))
    expect(page.locator("#nodes [data-row]")).to_have_text(["8 \N{MULTIPLICATION SIGN} Only-Here"])
    page.get_by_role("spinbutton", name="Nodes of").fill("2")
    page.get_by_role("button", name="Replay", exact=True).click()
    expect(page.locator("#verdict")).to_contain_text("The mean wait would have fallen", timeout=REPLAY_MS)
    expect(page.locator("#verdict")).to_contain_text("Close to what happened")
    expect(page.locator(f'.team[data-key="{team.namespace}"]')).to_contain_text("2 jobs")
    expect(page.locator("#notes")).to_contain_text("Another scheduler placed 1 job")
    expect(page.locator("#over-time .scatterlayer .trace")).to_have_count(6)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.reload()
    expect(page.get_by_role("spinbutton", name="Nodes of")).to_have_value("2")
    someone.leave()

    monkeypatch.setenv("GPUCLOUD_URL", console.url)
    monkeypatch.setenv("GPUCLOUD_TOKEN", console.token)
    assert main(["trace", "export", str(tmp_path / "trace"), "--from", rfc3339(since)]) == 0
    team.kube.delete(BATCH_JOBS, theirs)
    rows = csv.DictReader((tmp_path / "trace/jobs.csv").read_text().splitlines())
    assert [(row["queue"], row["running_on"]) for row in rows] == [("default", "a1"), ("'007", "")]
    capsys.readouterr()
    assert main(["replay", str(tmp_path / "trace"), "-o", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["placed"] == 2
