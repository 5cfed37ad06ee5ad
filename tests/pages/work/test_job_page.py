import json
import re

from playwright.sync_api import expect

from controllers.api.gpujob import GPU_JOBS
from tests.pages.visitor import MARKUP, confirm
from tests.support.builders import machines
from tests.support.waiting import until


def test_the_job_page_shows_attempts_placement_and_logs_and_cancels_after_a_preview(visitor, fleet, team):
    fleet(machines(2))
    job = team.start(workers=2)
    page = visitor.open(f"/jobs/{job.key}/")
    expect(page.locator("#ranks tbody tr")).to_have_text(["a1Upa0", "a2Upa1"])
    page.get_by_label("Worker", exact=True).fill("1")
    expect(page.locator("#log")).to_contain_text("gpu-check:1 on a2")

    team.end(team.pods(job)[1], 3)
    expect(page.locator("#timeline")).to_contain_text("worker 1 on a2 exited with code 3")
    expect(page.locator("#state")).to_contain_text("Running")
    expect(page.locator("#timeline")).to_contain_text("Epoch 2")

    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"Stops 2 workers of {job.key} on a1 and a2")
    page.get_by_role("textbox", name="Reason").fill("wrong data")
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_contain_text("Cancelled")
    assert team.jobs() == []


def test_a_deleted_job_is_found_leads_with_its_cause_and_runs_again(visitor, fleet, team):
    fleet(machines(2))
    job = team.start(workers=2, maxRestarts=0, env=[{"name": "NOTE", "value": MARKUP}])
    team.end(team.pods(job)[1], 127)  # a code that names the culprit even if no log is read in time
    team.kube.delete(GPU_JOBS, team.finished())

    page = visitor.open(f"/jobs/?q={team.namespace}&state=Failed")
    page.get_by_role("region", name="Other jobs").get_by_role("link", name=job.key).click()
    expect(page.locator("#lead")).to_contain_text("worker 1 on a2 exited with code 127", ignore_case=True)
    expect(page.locator("#details")).to_contain_text("This page shows its record")
    expect(page.locator("#ranks tbody tr")).to_have_text(["a1Upa0", "a2Upa1"])
    expect(page.locator("#manifest")).to_contain_text(MARKUP)
    expect(page.locator("#act")).to_be_hidden()
    expect(page.get_by_label("Worker", exact=True)).to_have_value("1")
    page.get_by_role("link", name="Read its log").click()
    expect(page).to_have_url(re.compile("&rank=1&epoch=1#logs$"))
    expect(page.locator("#logs")).to_be_in_viewport()

    page.get_by_role("link", name="Edit a copy").click()
    expect(page.get_by_label("Name", exact=True)).to_have_value("train-run2")
    page.go_back()
    confirm(page, "Run again", f"Submits {job.key}-run2")
    expect(page.get_by_role("heading", level=1)).to_contain_text("train-run2")
    assert team.running("train-run2").spec == job.spec
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(page.get_by_role("region", name="My jobs")).to_contain_text(f"{job.key}-run2")


def test_a_log_that_is_asked_for_as_things_change_is_never_another_workers_and_never_an_error(visitor, fleet, team):
    fleet(machines(2))
    job, asked = team.start(workers=2), []
    visitor.context.route("**/logs/rows?*", lambda route: asked.append(route))
    page = visitor.open(f"/jobs/{job.key}/")

    def next_question():
        until(lambda: page.wait_for_timeout(20) or asked)
        return asked.pop()

    for_all = next_question()
    page.get_by_label("Worker", exact=True).fill("1")
    for_all.continue_()
    for_worker_1 = next_question()
    assert ("rank=1" in for_worker_1.request.url, page.locator("#log").inner_text()) == (True, "")

    team.kube.delete(GPU_JOBS, job)
    expect(page.locator("#state")).to_contain_text("Cancelled")
    with page.expect_response("**/logs/rows?*") as answer:
        for_worker_1.continue_()
    assert answer.value.status == 200


def test_the_log_viewer_follows_folds_searches_and_downloads(visitor, fleet, team):
    fleet(machines(2))
    job = team.start(workers=2, command=["echo", "<b>bold</b>", ";", "sleep", "9999"])
    page = visitor.open(f"/jobs/{job.key}/")
    rows = page.locator(".log-row")
    expect(rows.filter(has_text="<b>bold</b>")).to_have_count(2)
    expect(rows.filter(has_text=f"step {rows.count() - 1},")).to_contain_text(["all 2"])

    page.get_by_label("Search the log").fill("ON A2")
    expect(rows.locator("mark")).to_have_text(["on a2"])
    rows.get_by_role("button").click()
    expect(page.locator(".log-row.found")).to_contain_text("on a2")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert download.value.suggested_filename == "train-attempt-1.log"
    assert re.search(r"^\S+Z \[1\] \[simulated\] step 1, 2 s$", download.value.path().read_text(), re.MULTILINE)


def test_the_job_pages_ring_stands_still_when_a_busy_worker_falls_silent(visitor, fleet, team):
    fleet(machines(2))
    job, silent = team.start(workers=2), {}

    def relay(socket):
        socket.connect_to_server().on_message(lambda text: socket.send(json.dumps(json.loads(text) | silent)))

    visitor.context.route_web_socket(re.compile("/ws/v1/summary"), relay)
    page = visitor.open(f"/jobs/{job.key}/")
    expect(page.locator("#caption")).to_contain_text("The animation is modelled")
    silent.update(stale=True, problem="no worker is reporting")
    expect(page.locator("#caption")).to_be_empty()
