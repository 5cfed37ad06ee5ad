import re

from playwright.sync_api import expect

from controllers.api.gpureservation import GPU_RESERVATIONS
from tests.calendar.support import plans
from tests.pages.visitor import MARKUP, Visitor, confirm
from tests.support.builders import machines

__all__ = ["plans"]


def test_an_operator_in_berlin_plans_across_a_change_of_the_clocks(plans, browser, console, login, fleet, kube):
    fleet(machines(2))
    visitor = Visitor(browser, console.url, storage_state=login, timezone_id="Europe/Berlin")
    page = visitor.open("/calendar/?range=day&from=2099-10-25")
    expect(page.locator("#empty")).to_contain_text("Nothing is planned")
    expect(page.locator("#zone")).to_have_text("Times in Europe/Berlin (UTC+2, then UTC+1)")
    expect(page.locator(".tick", has_text="02:00")).to_have_count(2)

    page.get_by_role("link", name="Reserve GPUs").click()
    page.get_by_label("Queue", exact=True).select_option("default")
    typed = {"Name": "paper", "GPUs": "1", "Start": "2099-10-25 02:30", "End": "2099-10-25 14:00", "Reason": "a paper"}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    expect(page.locator("#id_start_error")).to_contain_text("happens twice in Europe/Berlin")
    page.get_by_label("Start", exact=True).fill("2099-10-25 02:00 +01:00")
    page.get_by_role("button", name="Reserve GPUs").click()
    expect(page.locator("#details")).to_contain_text("Sun 25 Oct 2099 02:00 (UTC+1)")
    assert kube.get(GPU_RESERVATIONS, "paper").spec.end == "2099-10-25T13:00:00Z"
    page.get_by_label("Day").click()
    page.locator("#timeline").press("ArrowRight")
    expect(page).to_have_url(re.compile("from=2099-10-25"))
    expect(page.locator("#timeline .booked")).to_have_attribute("style", "left: 12%; width: 48%;")  # of 25 hours
    page.get_by_role("link", name="Edit paper").click()
    expect(page.get_by_label("Start", exact=True)).to_have_value("2099-10-25 02:00 UTC+1")
    expect(page.locator("#preview")).to_contain_text("This would change nothing")
    page.get_by_role("link", name="Back").click()
    confirm(page, "Extend paper", "to Sun 25 Oct 2099 15:00")
    expect(page.locator("#table")).to_contain_text("Sun 25 Oct 2099 15:00")

    spec = {"nodes": ["a1"], "action": "Hold", "deadline": "2098-01-01T00:00:00Z"}
    assert (
        console.request("POST", "/api/v1/maintenances", {"name": "fans", "spec": spec, "reason": MARKUP}).status == 201
    )
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto("/calendar/")
    expect(page.locator("#details")).to_contain_text(MARKUP)
    confirm(page, "Pause fans", "takes no more nodes out")
    expect(page.locator("#details .toolbar .pill")).to_have_text("Paused")
    assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 390]
    confirm(page, "Resume fans", "Lets the maintenance fans go on")
    page.goto("/nodes/a1/")
    expect(page.locator("#state .pill").first).to_have_text("Maintenance")
    confirm(page, "Hand back a1", "checks")
    expect(page.locator("#plans")).not_to_contain_text("fans")
    visitor.leave()
