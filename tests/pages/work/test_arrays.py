from playwright.sync_api import expect

from tests.pages.visitor import confirm
from tests.support.builders import machines


def test_an_arrays_failed_copy_is_found_in_the_grid_and_retried_alone(visitor, fleet, team):
    fleet(machines(1, 4))
    array = team.submit("sweep", array={"count": 2}, maxRestarts=0)
    page = visitor.open(f"/jobs/{array.key}/")
    expect(page.locator("#copy-counts")).to_contain_text("2running")
    for index, code in enumerate((0, 127)):
        team.end(team.pods(team.running(f"sweep-{index}"))[0], code)
    expect(page.locator("#copy-counts")).to_have_text("1succeeded1failed")
    expect(page.locator("#copy-table tbody tr")).to_contain_text(["exited with code 127"])

    for key in ("Home", "ArrowRight"):
        page.locator("#array-grid").press(key)
    expect(page.locator(".tooltip:visible")).to_have_text("Index 1Failed")
    page.keyboard.press("Enter")
    expect(page.locator("#lead")).to_contain_text("exited with code 127")
    page.locator("#state").get_by_role("link", name="sweep").click()
    confirm(page, "Retry failed", "Runs index 1 again")
    expect(page.locator("#copy-counts")).to_have_text("1succeeded0failed1running0waiting")

    page.goto(f"/jobs/?q={team.namespace}")
    rows = page.locator(".job-list tbody tr")
    expect(rows.get_by_role("img", name="1 succeeded · 1 running")).to_be_visible()
    expect(rows).to_have_count(1)


def test_a_copys_map_tells_its_cards_from_its_siblings(visitor):
    node = {"gpus": [{"held": [["team/other", "q", 1], ["team/sweep", "q", 6]]}], "colours": {"team/sweep": 3}}
    copy = {"namespace": "team", "name": "sweep-7", "arrayName": "sweep", "gpus": 2}
    divide = "async ([node, job]) => (await import('/static/js/jobs/copy-cells.js')).withOwnCells(node, job, 2)"
    shown = visitor.open("/jobs/").evaluate(divide, [node, copy])
    assert shown["gpus"] == [{"held": [["team/other", "q", 1], ["team/sweep-7", "q", 4], ["team/sweep", "q", 2]]}]
    assert shown["colours"] == {"team/sweep": 3, "team/sweep-7": 3}


def test_a_held_job_says_why_and_is_moved_suspended_and_resumed_from_its_page(visitor, team, policies):
    policies.queue("ours", namespaces=[team.namespace])
    policies.queue("theirs", namespaces=["others"])
    team.submit("prepare", suspend=True)
    job = team.submit(after=["prepare", "typo"])
    page = visitor.open(f"/jobs/{job.key}/")
    expect(page.locator("#lead")).to_contain_text("typo")
    expect(page.locator(".dependencies li")).to_have_text(["typoMissing", "prepareSuspended"])

    page.get_by_role("button", name="Queue and priority").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("option")).to_have_text(["default", "ours"])
    dialog.get_by_label("Queue").select_option("ours")
    dialog.get_by_label("Priority").fill("7")
    expect(dialog).to_contain_text("its priority from 0 to 7 and its queue from default to ours")
    dialog.get_by_label("Reason").fill("a deadline")
    dialog.get_by_role("button", name="Change").click()
    expect(page.locator("#details")).to_contain_text("ours, priority 7")

    confirm(page, "Suspend", f"Suspends {job.key}")
    expect(page.locator("#state .pill")).to_have_text("Suspended")
    confirm(page, "Resume", "still waits for prepare and typo")
    expect(page.locator("#state .pill")).to_have_text("Held, cannot start")
