"""What a new user does after `make up`, on a lab of its own."""

from playwright.sync_api import expect

from controllers.kube.client import Client
from controllers.kube.resources import NODES
from controllers.lab.simulators.kubelet.controller import SILENT
from tests.pages.visitor import Visitor, domain, inside, never_reloaded, painted, row
from tests.support.running import Console
from tests.support.waiting import until


def test_an_operator_submits_a_gang_cordons_a_node_and_sees_another_die_with_no_reload(browser, tmp_path):
    with Console(tmp_path / "state", "--fleet", "home", suspect_after=8, dead_after=16, preview_seconds=40) as console:
        link = console.output.split()[-1]
        operator = Visitor(browser, console.url)
        fleet = operator.open(link)
        expect(fleet.locator("#page-status")).to_contain_text("Simulated machines")
        expect(fleet.locator("#tiles")).to_contain_text("0 of 8 held")
        expect(domain(fleet, "shelf")).to_contain_text("5 of 5 free")
        assert painted(fleet, "shelf") == 0

        admin = operator.open("/admin/")
        admin.locator("main").get_by_role("link", name="Submit a job").click()
        admin.wait_for_url("**/gpujob/add/**")  # typing must not race the scripts of a page that is still loading
        admin.get_by_label("Name", exact=True).fill("train-a")
        admin.get_by_label("Image").fill("trainer:1")
        admin.get_by_label("Workers").fill("5")
        expect(admin.locator("#preview")).to_contain_text("Within shelf, 3.13 GB/s")
        admin.get_by_role("button", name="Submit", exact=True).click()

        expect(row(admin, "default/train-a")).to_contain_text("running on shelf")
        move, *others = until(lambda: admin.evaluate("moves"))
        assert (move["label"], others) == ("train-a", [])
        assert inside(move["from"], admin.locator(".lane"))
        assert inside(move["to"], domain(admin, "shelf"))
        expect(fleet.locator("#holders")).to_contain_text("default/train-a5 cards")
        expect(domain(fleet, "shelf")).to_contain_text("0 of 5 free")
        fleet.bring_to_front()
        until(lambda: painted(fleet, "shelf") > 20_000)
        assert painted(fleet, "desk") == 0

        node = operator.open("/nodes/spark-1/")
        node.get_by_role("button", name="Cordon").click()
        expect(node.get_by_role("dialog")).to_contain_text("puts 1 free card out of use")
        node.get_by_role("textbox", name="Reason").fill("fan swap")
        node.get_by_role("button", name="Cordon spark-1").click()
        expect(node.locator("#state")).to_contain_text("Cordoned by operator: fan swap")
        expect(row(fleet, "spark-1")).to_contain_text("Cordoned")

        kube = Client.connect(console.ready["kubeconfig"])
        kube.patch(NODES, "thor-3", {"metadata": {"annotations": {SILENT: "true"}}})
        expect(row(fleet, "thor-3")).to_contain_text("Suspect")
        expect(row(fleet, "thor-3")).to_contain_text("Dead")
        assert never_reloaded(fleet, node)
        operator.leave()
