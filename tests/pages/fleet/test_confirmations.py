from playwright.sync_api import expect

from controllers.actions import nodes
from controllers.kube.resources import NODES
from controllers.sdk.gpucloud_artifacts import Store
from tests.pages.visitor import confirm, row
from tests.support.builders import machines


def test_a_dialog_takes_no_answer_that_was_meant_for_another_and_shows_effects_that_have_changed(visitor, fleet, kube):
    fleet(machines(1))
    page, held = visitor.open("/nodes/a1/"), []
    dialog = page.get_by_role("dialog")
    page.route("**/previews/drain*", lambda route: held.append(route))
    with page.expect_request("**/previews/drain*"):
        page.get_by_role("button", name="Drain", exact=True).click()
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Cordon", exact=True).click()
    expect(dialog).to_contain_text("No new work will start on a1")
    with page.expect_request_finished(lambda request: "previews/drain" in request.url):
        held[0].continue_()
    page.get_by_role("textbox", name="Reason").press_sequentially("a noisy fan")
    expect(page.locator("#dialog-effects")).to_contain_text("No new work will start on a1")

    nodes.cordon(kube, "a1", "leaking", "ada")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Nothing was done, because the effects have changed")
    expect(dialog).to_contain_text('in place of "leaking" by ada')
    assert "409" in visitor.errors.pop()
    button = dialog.get_by_role("button", name="Cordon a1")
    button.dispatch_event("click", {"detail": 2})  # the second half of a double click
    expect(button).to_be_enabled()
    assert nodes.cordon_state(kube.get(NODES, "a1"))["reason"] == "leaking"
    button.click()
    expect(dialog).to_be_hidden()
    assert nodes.cordon_state(kube.get(NODES, "a1"))["reason"] == "a noisy fan"


def test_a_tag_is_removed_from_the_artifacts_page(visitor, console, tmp_path):
    store = Store(console.url, console.token)
    (tmp_path / "file").write_bytes(b"weights")
    store.push(tmp_path / "file", "team/train/checkpoint")
    page = visitor.open("/artifacts/")
    confirm(page, "Remove team/train/checkpoint", "That cannot be undone")
    expect(row(page, "team/train/checkpoint")).to_have_count(0)
    assert store.tags() == []
