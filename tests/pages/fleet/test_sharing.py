from playwright.sync_api import expect

from controllers.api.gpuclaim import GPU_CLAIMS
from controllers.kube.resources import NODES, PODS
from controllers.lab.simulators.nvidia.controller import FAIL, SHARING_FAULT
from controllers.nodes.inventory.dra import RESOURCE_SLICES
from tests.nodes.inventory.gpus import CARD, cards, device, listing
from tests.pages.visitor import MARKUP, confirm, never_reloaded, row
from tests.support.builders import machines


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def send(page, button, reason="a reason"):
    page.locator("#sharing").get_by_label("Reason").fill(reason)
    page.locator("#sharing").get_by_role("button", name=button, exact=True).click()


def test_eight_idle_notebooks_make_way_for_32_shares_and_that_is_undone(visitor, fleet, team, kube):
    fleet(machines(1, gpus=8))
    names = [f"notebook-{n}" for n in range(8)]
    for name in names:
        team.submit(name, podAnnotations={"lab.gpucloud.dev/utilisation": "4"})
    notebooks = [team.running(name) for name in names]

    node = visitor.open("/nodes/a1/")
    expect(node.locator("#gpus .card b")).to_have_text(names)
    admin = visitor.open("/admin/dashboard/node/")
    admin.get_by_label("Select a1").check()
    press(admin, "Time-slice")
    dialog = admin.get_by_role("dialog")
    for shown in ("8 cards → 32 shares", "Nothing is isolated", "about 4 times as long", team.key("notebook-7")):
        expect(dialog).to_contain_text(shown)
    admin.get_by_label("Hold it and wait").check()
    send(admin, "Time-slice a1", MARKUP)

    node.bring_to_front()
    expect(node.locator("#claim")).to_contain_text(f"Held, and waiting for {team.key('notebook-0')}")
    expect(node.locator("#claim")).to_contain_text(MARKUP)
    for job in notebooks[:-1]:
        team.end(team.pods(job)[0], 0)
    expect(node.locator("#claim")).to_contain_text(f"waiting for {team.key('notebook-7')} to end")
    expect(node.locator("#claim [aria-current]")).to_contain_text("Empty")
    expect(node.locator("#gpus .card b")).to_have_text([*["held back"] * 7, "notebook-7"])
    team.end(team.pods(notebooks[-1])[0], 0)
    expect(node.locator("#offer")).to_have_text("32 shares")
    expect(node.locator(".gpu").last.locator(".card b")).to_have_text(["free"] * 4)
    expect(row(admin, "a1")).to_contain_text("0 of 32 sharesTime-slicing \u00d7 4Ready")

    holder = team.plain_pod("late", "a1", {"nvidia.com/gpu": 1})
    press(node, "Undo")
    send(node, "Undo sharing on a1")
    expect(node.locator("#claim")).to_contain_text("Times out in 23 h 59 min")
    expect(node.get_by_role("button", name="Hurry the undo")).to_be_visible()
    confirm(node, "Cancel the undo", "Leaves a1 with 32 nvidia.com/gpu")
    expect(node.locator("#claim")).to_contain_text("Ready")
    kube.delete(PODS, holder, grace_seconds=0)

    press(node, "Undo")
    expect(node.get_by_role("dialog")).to_contain_text("32 shares → 8 cards")
    send(node, "Undo sharing on a1")
    expect(node.locator("#claim")).to_contain_text("Undone")
    expect(node.locator("#gpus .card b")).to_have_text(["free"] * 8)
    assert [team.job(name).status.restarts for name in names] == [0] * 8
    assert never_reloaded(admin, node)


def test_a_mig_layout_is_edited_by_keyboard_and_an_illegal_one_is_refused(visitor, fleet, kube):
    fleet(machines(1, gpus=2))
    page = visitor.open("/nodes/a1/")
    press(page, "Share")
    page.get_by_label("MIG", exact=True).check()
    editor = page.get_by_role("group", name="MIG layout")
    for button in ("Add 4g.40gb", "Add 2g.20gb", "Add 3g.40gb, which does not fit"):
        editor.get_by_role("button", name=button, exact=True).press("Enter")
    expect(editor.get_by_role("alert")).to_contain_text("need 9 compute slices, and a card has 7")
    editor.get_by_role("button", name="Copy to all cards").press("Enter")
    editor.get_by_label("Card 0", exact=True).press("ArrowDown")
    expect(editor.get_by_label("Card 1", exact=True)).to_be_checked()
    editor.get_by_role("button", name="Remove 2g.20gb from card 1").press("Enter")
    editor.get_by_role("button", name="Add 3g.40gb", exact=True).press("Enter")
    drafted = ["4g.40gb", "2g.20gb", "4g.40gb", "3g.40gb"]
    expect(editor.locator(".card")).to_have_text(drafted)
    expect(page.locator("#sharing-preview[aria-busy=false]")).to_contain_text("2 cards → 4 MIG slices")

    # The node changes behind the dialog: the edit stays, and its preview's plan is refused.
    kube.delete(NODES, kube.get(NODES, "a1"))
    expect(page.locator("#empty")).to_contain_text("There is no node called a1")
    fleet(machines(1, gpus=2))
    expect(page.locator("#state")).to_contain_text("Up")
    send(page, "Slice a1")
    expect(page.locator("#sharing-error")).to_contain_text("a1 has changed since the preview")
    assert kube.list(GPU_CLAIMS) == []
    assert "409" in visitor.errors.pop()
    expect(editor.locator(".card")).to_have_text(drafted)

    send(page, "Slice a1")
    expect(page.locator("#gpus .card span")).to_have_text(drafted)
    four, two = (page.locator("#gpus .card").nth(n) for n in (0, 1))
    assert round(four.evaluate("card => card.offsetWidth") / two.evaluate("card => card.offsetWidth"), 1) == 2
    held = "0 of 1 MIG slice (2g.20gb), 0 of 1 MIG slice (3g.40gb), 0 of 2 MIG slices (4g.40gb)"
    expect(row(visitor.open("/"), "a1")).to_contain_text(held)
    expect(page.locator("#gpus")).to_contain_text("in inferred positions")
    assert never_reloaded(page)


def test_of_two_nodes_sliced_by_memory_the_one_that_fails_is_restored_and_says_so(visitor, fleet, kube):
    fleet(machines(2, gpus=1))
    kube.patch(NODES, "a2", {"metadata": {"annotations": {SHARING_FAULT: FAIL}}})
    admin = visitor.open("/admin/dashboard/node/")
    for name in ("a1", "a2"):
        admin.get_by_label(f"Select {name}").check()
    press(admin, "MIG")
    admin.get_by_label("By memory").check()
    expect(admin.locator("#sharing-preview .card")).to_have_text(["1g.20gb"] * 4)
    send(admin, "Slice 2 nodes")

    expect(row(admin, "a1")).to_contain_text("0 of 4 MIG slices")
    expect(row(admin, "a2")).to_contain_text("0 of 1 card")
    claims = visitor.open("/admin/dashboard/gpuclaim/")
    failed = claims.locator("tr", has_text="Failed, restored")
    expect(failed).to_contain_text("its MIG manager says failed")
    failed.locator("summary").click()
    expect(failed.get_by_text("let a2 go")).to_be_visible()

    claims.get_by_label("Select a1-").check()
    press(claims, "Undo")
    send(claims, "Undo sharing on a1")
    expect(claims.locator("tr", has_text="a1-")).to_contain_text("Undone")
    expect(failed.get_by_text("let a2 go")).to_be_visible()


def test_devices_that_come_through_dra_are_drawn(visitor, fleet, kube):
    fleet(machines(1, gpus=0))
    page = visitor.open("/nodes/a1/")
    expect(page.locator("#gpus")).to_have_text("This node advertises no GPU.")
    listed = kube.create(RESOURCE_SLICES, listing("a1", cards(2)))
    try:
        expect(page.locator(".gpu .card")).to_have_text(["Cardfree"] * 2)
        piece = device("piece", "10Gi", type="mig", profile="1g.10gb", parentUUID="GPU-2")
        kube.patch(RESOURCE_SLICES, listed.name, {"spec": {"devices": [*cards(2), piece]}})
        expect(page.locator("#offer")).to_have_text("2 cards, 1 MIG slice")
        expect(page.locator(f'.resource[data-key="{CARD}"] .card')).to_have_count(2)
        expect(page.locator("#gpus .card")).to_have_count(3)
    finally:
        kube.delete(RESOURCE_SLICES, listed)
