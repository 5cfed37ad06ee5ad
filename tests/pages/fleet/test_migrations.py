from playwright.sync_api import expect

from controllers.lab.fleets import PASSED_THROUGH
from tests.pages.visitor import confirm, never_reloaded, row
from tests.vms.support import HOSTS, kubevirt

# Notes how much of the first round's bar is filled, each time that changes.
WATCH_FIRST_ROUND = """
window.filled = [];
new MutationObserver(() => {
  const height = document.querySelector('#moving .round[data-key="1"] .sent')?.style.height;
  if (height && parseFloat(height) !== filled.at(-1)) filled.push(parseFloat(height));
}).observe(document.getElementById("moving"), { attributes: true, childList: true, subtree: true });
"""


def test_the_explorer_works_without_kubevirt_and_a_drain_is_foretold_and_then_watched(visitor, plane, fleet, namespace):
    fleet(HOSTS)
    page = visitor.open("/migrations/?link=25Gbps")
    expect(page.locator("#moving")).to_contain_text("This cluster has no KubeVirt")
    expect(page.locator("#modelled")).to_contain_text("never converges")
    page.get_by_label("Auto-converge").check()
    expect(page.locator("#modelled .round")).to_have_count(21)
    assert "mode=auto-converge" in page.url
    pause = page.locator("#modelled .ending b").inner_text()
    expect(page.locator("#modelled .verdict")).to_contain_text(f"with a {pause} pause")

    with kubevirt(plane, namespace, plane.ports["virt-handler"]) as (guests, _):
        db, desk = guests.start("db", "100G", "4GB/s"), guests.start("desk", "8G", "1MB/s", PASSED_THROUGH)
        expect(row(page, db)).to_contain_text("Will move in 12 s with a 260 ms pause")
        expect(row(page, desk)).to_contain_text("It must be shut down")
        page.evaluate(WATCH_FIRST_ROUND)
        node = visitor.open("/nodes/host-1/")
        expect(node.locator("#page")).to_contain_text(f"{namespace}/vm:desk")
        confirm(node, "Drain", f"The VM {db} will move in 12 s with a 260 ms pause")
        node.close()

        card = page.get_by_role("region", name=db)
        expect(card).to_contain_text("The migration succeeded")
        sizes = [each.bounding_box()["height"] for each in card.locator(".round .size").all()]
        assert len(sizes) >= 2
        assert sizes[0] > 2 * sizes[1]
        filled = page.evaluate("filled")
        assert len(filled) >= 3
        assert filled == sorted(filled)
        expect(page.locator("#history")).to_contain_text("an eviction")
        assert never_reloaded(page)
        page.set_viewport_size({"width": 390, "height": 844})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
