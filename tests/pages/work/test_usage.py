import csv

from playwright.sync_api import expect

from controllers.api import names
from controllers.api.gpujob import GPU_JOBS
from tests.pages.visitor import MARKUP, Visitor
from tests.support.builders import machines, manifest
from tests.support.waiting import until

WIDTHS = """() => ["html", "#over-time", "#over-time svg"].map((each) => document.querySelector(each))
    .map((each, at) => (at ? each.clientWidth : each.scrollWidth))"""


def test_a_month_is_charted_priced_and_exported_on_a_phone(browser, console, login, fleet, team):
    fleet(machines(1, gpus=8))
    metadata = {"namespace": team.namespace, "name": "train", "annotations": {names.SUBMITTED_BY: MARKUP}}
    team.kube.create(GPU_JOBS, {**manifest(gpus=8), "metadata": metadata})
    someone = Visitor(browser, console.url, storage_state=login, viewport={"width": 390, "height": 844})
    page = someone.open("/admin/dashboard/price/add/")
    page.get_by_label("Price of one GPU-hour").fill("900 €")
    page.get_by_role("button", name="Set", exact=True).click()
    expect(page.locator("main")).to_contain_text("900.00 EUR")

    def charged():
        found = console.request("GET", f"/api/v1/usage/statement?team={team.namespace}").json()
        return float(found["total"]["amount"] or 0) and found["month"]

    month = until(charged, 60)
    page.goto(f"/usage/?month={month}&span=month&team={team.namespace}")
    expect(page.locator("#over-time .bars path").first).to_be_attached()
    whole, place, chart = page.evaluate(WIDTHS)
    assert (whole, chart) == (390, place)
    page.get_by_role("group", name="Divide by").get_by_text("Person").click()
    expect(page.locator("#series-key")).to_have_text(MARKUP)
    expect(page.locator("#groups tbody tr")).to_contain_text("EUR")
    assert page.evaluate("[window.ran, document.querySelector('main img[src=x]')]") == [None, None]
    exported = page.request.get(page.get_by_role("link", name="Export statement").evaluate("(link) => link.href"))
    lines = csv.DictReader(exported.text().splitlines())
    assert {(line["team"], line["person"], line["price"]) for line in lines} == {(team.namespace, MARKUP, "900.00")}

    page.goto("/usage/?month=2001-02")
    expect(page.locator("#month-empty")).to_contain_text("Nothing is known of February 2001")
    expect(page.locator("#month-tiles, #month-status")).to_have_text(["", ""])
    someone.leave()
