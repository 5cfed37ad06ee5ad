import re

from playwright.sync_api import expect

from controllers.kube.resources import NODES
from controllers.lab.fleets import home
from tests.pages.dense_map import ANIMATED, COLOURED, DENSE, KEEPS_CANVAS, LEFT_BEHIND, WRONG_TOTALS
from tests.pages.nodes import cordon
from tests.pages.visitor import Visitor, row
from tests.support.builders import machines
from tests.support.waiting import until


def test_the_node_page_draws_holders_and_heartbeats(visitor, fleet, team):
    fleet(machines(1, gpus=4))
    team.plain_pod("notebook", "a1", {"nvidia.com/gpu": 1})
    team.start(gpus=2)
    page = visitor.open("/nodes/a1/")
    expect(page.locator(".card b")).to_have_text(["notebook", "train", "train", "free"])
    expect(page.locator("#holders")).to_contain_text("not a GpuJob")
    expect(page.locator("#beat")).to_contain_text("Kubelet last heard")
    expect(page.locator("#gaps .bars .point").first).to_be_attached()


def test_a_selection_and_a_search_survive_updates_and_the_admin_cordons_in_bulk(visitor, console, fleet, kube):
    fleet(machines(3) + machines(1, domain="b"))
    page = visitor.open("/admin/dashboard/node/")
    page.get_by_label("Select b1").check()
    page.get_by_role("searchbox").fill("a2")
    page.get_by_label("Select all that match").check()
    page.get_by_role("searchbox").fill("")
    page.get_by_role("searchbox").press_sequentially("a")
    cordon(console, "a3", "by somebody else")
    expect(row(page, "a3")).to_contain_text("by somebody else")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_label("Select a2")).to_be_checked()
    expect(page).to_have_url(re.compile(r"\?q=a$"))

    page.get_by_role("button", name="Cordon", exact=True).click()
    expect(page.locator(".effects")).to_contain_text("b1 and a2, which puts 2 free cards out of use")
    page.get_by_role("textbox", name="Reason").fill("firmware")
    page.get_by_role("button", name="Cordon 2 nodes").click()
    expect(row(page, "a2")).to_contain_text("operator: firmware")
    assert [node.name for node in kube.list(NODES) if node.spec.unschedulable] == ["a2", "a3", "b1"]


def test_the_map_works_by_keyboard_and_its_filters_live_in_the_address(visitor, fleet):
    fleet(home())
    page = visitor.open("/?q=desk&colour=health")
    expect(page.locator("#table tbody tr")).to_have_count(2)
    expect(page.get_by_label("Health")).to_be_checked()
    expect(page.locator(".domain")).to_have_count(3)
    page.locator("#map").focus()
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".tooltip")).to_contain_text("thor-2")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("/nodes/thor-2/$"))


def test_a_map_that_is_updated_in_parts_shows_what_a_fresh_one_would(visitor):
    page = visitor.open("/controllers/")
    assert page.evaluate(WRONG_TOTALS) == []
    page.evaluate(ANIMATED)
    assert page.evaluate(LEFT_BEHIND) == 0
    assert page.evaluate(KEEPS_CANVAS)


def test_domains_that_share_a_canvas_are_painted_where_the_pointer_finds_them(browser, console, login):
    visitor = Visitor(browser, console.url, storage_state=login, device_scale_factor=2)
    page = visitor.open("/controllers/")
    page.evaluate(DENSE)
    for index in (200, 777):
        page.evaluate(f"hold({index})")
        until(lambda index=index: page.evaluate(COLOURED) == [f"n{index}"])
    expect(page.locator(".domain")).to_have_count(120)
    assert page.locator(".map canvas").count() < 20
    visitor.leave()
