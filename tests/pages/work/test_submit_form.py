import re

from playwright.sync_api import expect

from tests.support.builders import machines


def test_a_double_click_on_submit_sends_the_form_once(visitor, fleet, team):
    fleet(machines(1))
    page = visitor.open("/admin/dashboard/gpujob/add/")
    for label, text in {"Name": "train", "Namespace": team.namespace, "Image": "trainer:1"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.evaluate("addEventListener('submit', (event) => event.defaultPrevented || sessionStorage.sent++)")
    page.evaluate("sessionStorage.sent = 0")
    page.get_by_role("button", name="Submit", exact=True).dblclick()
    expect(page).to_have_url(re.compile("/queue/"))
    assert (page.evaluate("sessionStorage.sent"), len(team.jobs())) == ("1", 1)


def test_a_wrong_form_marks_its_field_and_keeps_what_was_typed(visitor, team):
    page = visitor.open("/admin/dashboard/gpujob/add/")
    for label, text in {"Name": "train", "Namespace": team.namespace, "Image": "trainer:1"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Memory for each worker").fill("16 gigs")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Memory for each worker")).to_have_accessible_description(re.compile("is not a size"))
    expect(page.get_by_label("Image")).to_have_value("trainer:1")
    assert team.jobs() == []
