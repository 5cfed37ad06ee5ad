from playwright.sync_api import expect

from tests.notifications.servers import SECRET, web_server
from tests.support.builders import machines
from tests.support.waiting import until


def test_a_destination_is_added_and_tested_and_then_told_once_of_a_job_that_fails(visitor, console, fleet, team):
    fleet(machines(1))
    page = visitor.open("/admin/dashboard/destination/add/")
    with web_server() as server:
        for field, value in {"name": "hook", "url": server.url, "namespaces": team.namespace}.items():
            page.locator(f"#id_{field}").fill(value)
        page.locator("#id_service").select_option("Webhook")
        page.get_by_role("button", name="Save and send a test").click()
        expect(page.get_by_text("The test message to hook was accepted.")).to_be_visible()
        team.end(team.pods(team.start(maxRestarts=0))[0], 3)
        until(lambda: len(server.received) > 1, 60)
        page.locator("#result_list").get_by_role("link", name="hook", exact=True).click()
        page.get_by_role("link", name="Delete", exact=True).click()
        page.get_by_role("button", name="Yes").click()
        expect(page.get_by_text("Nothing is sent anywhere")).to_be_visible()
    [event] = [event for each in server.received[1:] for event in each.body["events"]]
    assert (event["event"], "exited with code 3" in event["cause"]) == ("failed", True)
    page.goto(event["link"])
    expect(page.get_by_role("heading", level=1)).to_contain_text("train")
    assert SECRET not in console.output
