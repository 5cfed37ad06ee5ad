from playwright.sync_api import expect

from controllers.api.site import SITES
from tests.pages.visitor import Visitor, never_reloaded


def test_the_menu_works_by_keyboard_and_stays_on_a_phones_screen(browser, console, login):
    someone = Visitor(browser, console.url, storage_state=login, viewport={"width": 390, "height": 844})
    page = someone.open("/controllers/")
    bar = page.get_by_role("navigation", name="Pages")
    more, menu = bar.get_by_role("button", name="More"), page.locator("#more-pages")
    assert len({each.bounding_box()["y"] for each in (more, *bar.get_by_role("link").all())}) == 1
    more.press("ArrowDown")
    expect(menu.get_by_role("link", name="Rings")).to_be_focused()
    box = menu.bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 390
    page.keyboard.press("Escape")
    expect(menu).to_be_hidden()
    expect(more).to_be_focused()
    more.press("ArrowUp")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Admin")).to_be_visible()
    someone.leave()


def test_the_lists_of_sites_come_and_go_with_the_first_site_and_keep_their_address(visitor, kube):
    page = visitor.open("/admin/")
    listed, advice = (
        page.locator("main").get_by_role("link", name=name, exact=True) for name in ("Sites", "Other sites")
    )
    expect(listed).to_be_hidden()
    expect(advice).to_be_visible()
    # The server hides it too, so nothing moves when the page's script starts.
    assert 'data-needs="sites" hidden' in page.request.get("/admin/").text()
    assert page.request.get(advice.get_attribute("href")).ok
    site = kube.create(SITES, {"metadata": {"name": "desk"}, "spec": {"secret": "none"}})
    try:
        expect(listed).to_be_visible()
        expect(advice).to_be_hidden()
    finally:
        kube.delete(SITES, site)
    expect(listed).to_be_hidden()
    assert never_reloaded(page)
