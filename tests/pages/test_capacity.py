"""The Capacity and Usage pages, and two installations with a link that breaks."""

from urllib.parse import urlsplit

from playwright.sync_api import expect

from controllers.api import names
from controllers.api.credential_secrets import CREDENTIALS_LABEL
from controllers.api.sharedquota import SHARED_QUOTAS
from controllers.api.site import SITES
from controllers.kube.client import Client
from controllers.kube.resources import SECRETS
from tests.capacity.conftest import cloud, outside
from tests.pages.visitor import confirm, inside, never_reloaded, row
from tests.support.builders import PATIENT, Team, machines
from tests.support.proxy import Proxy
from tests.support.running import Console
from tests.support.waiting import until

__all__ = ["cloud", "outside"]


def save(page, fields, effect):
    for label, value in fields.items():
        page.locator("main").get_by_label(label).first.fill(value)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator(".effects")).to_contain_text(effect)
    page.get_by_role("textbox", name="Reason").fill("a reason")
    page.keyboard.press("Enter")
    expect(page.locator("#toasts")).to_contain_text("The ")


def test_pods_cross_to_a_provider_that_was_added_in_the_admin_and_a_pool_fills(
    outside, visitor, console, fleet, team, cloud
):
    fleet(machines(1, 2))
    outside.provider("lab-machines")
    admin = visitor.open("/admin/dashboard/provider/add/")
    admin.get_by_label("Driver").select_option("lab-processes")
    save(
        admin,
        {"Name": "nimbus", "Secret": outside.name, "Offers": "\n L40S;\t$0.90 \n", "Spending cap": "5"},
        "for up to 5 an hour",
    )
    expect(row(admin, "nimbus")).to_contain_text("Healthy")

    page = visitor.open("/capacity/")
    outside.deploy(2)
    home, nimbus = (page.get_by_role("region", name=name) for name in ("In this cluster", "nimbus"))
    expect(home.locator(".pod.ready")).to_have_count(2)
    team.submit("research", gpus=2, priority=10)
    expect(nimbus.locator(".pod.ready")).to_have_count(2)
    expect(nimbus).to_contain_text("1.80 of 5.00 an hour")
    move, _ = page.evaluate("moves")
    assert (inside(move["from"], home), inside(move["to"], nimbus)) == (True, True)

    admin.goto("/admin/dashboard/machinepool/add/")
    save(
        admin, {"Name": "burst", "Provider": outside.name, "Machines": "2", "Options": "gpus = 0"}, "Orders 2 machines"
    )
    expect(page.get_by_role("region", name="burst").locator(".slot.running")).to_have_count(2)
    admin.get_by_role("link", name="Edit burst").click()
    save(admin, {"Machines": "1"}, "Drains 1 machine")
    expect(page.get_by_role("region", name="burst").locator(".slot")).to_have_count(1)
    admin.goto("/admin/dashboard/provider/")
    admin.get_by_role("link", name=f"Delete {outside.name}").click()
    expect(admin.locator(".effects")).to_contain_text("the deletion can be called off")
    admin.get_by_role("textbox", name="Reason").fill("a reason")
    admin.keyboard.press("Enter")
    expect(row(admin, outside.name)).to_contain_text("Its deletion waits for its 1 machine in burst")
    confirm(admin, f"Keep {outside.name}", "Pools may order machines")
    expect(row(admin, outside.name)).to_contain_text("Healthy")
    assert never_reloaded(page)

    logs = "".join(each.read_text() for each in (console.state / "logs").iterdir())
    assert cloud.token not in logs + str(console.feed("capacity")) + admin.content()
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def pair(kube, name, proxy, token, contribution):
    metadata = {"namespace": names.SYSTEM_NAMESPACE, "name": f"site-{name}", "labels": {CREDENTIALS_LABEL: "true"}}
    kube.create(
        SECRETS, {"metadata": metadata, "stringData": {"url": f"http://127.0.0.1:{proxy.port}", "token": token}}
    )
    kube.create(SITES, {"metadata": {"name": name}, "spec": {"secret": metadata["name"]}})
    kube.create(SHARED_QUOTAS, {"metadata": {"name": "default"}, "spec": {"contribution": contribution}})


def test_two_installations_keep_to_their_shares_apart_and_add_up_once_healed(visitor, console, fleet, kube, tmp_path):
    def seconds(viewer, site):
        teams = viewer.feed("usage")["items"].get(f"site/{site}", {}).get("teams", {})
        return sum(teams.get("default", {}).get("card", {}).values())

    fleet(machines(1, 8))
    settings = {"site": "desk", "site_seconds": 0.5, "usage_seconds": 1, **PATIENT}
    with (
        Console(tmp_path / "desk", "--fleet", "1x8", **settings) as desk,
        Proxy(urlsplit(desk.url).port) as to_desk,
        Proxy(urlsplit(console.url).port) as to_shelf,
    ):
        here, there = Team(kube, "default"), Team(Client.connect(desk.ready["kubeconfig"]), "default")
        try:
            pair(kube, "desk", to_desk, desk.token, 4)
            pair(there.kube, "shelf", to_shelf, console.token, 2)
            here.start("first", gpus=3)
            there.start("first", gpus=1)
            until(lambda: seconds(console, "desk") and seconds(desk, "shelf"))

            to_desk.refuse()
            to_shelf.refuse()
            page = visitor.open("/usage/?days=30")
            expect(page.locator("#sites")).to_contain_text("Out of contact")
            for team, holds in ((here, "3 of this site's share of 4"), (there, "1 of this site's share of 2")):
                team.submit("second", gpus=2)
                team.waiting("second", f"needs 2 GPUs; the queue default holds {holds}")
            known = seconds(console, "desk")
            counted = until(lambda: (now := seconds(desk, "desk")) > known + 1 and now)
            assert seconds(console, "desk") == known

            to_desk.heal()
            to_shelf.heal()
            until(lambda: seconds(console, "desk") >= counted)
            winner = until(lambda: next((team for team in (here, there) if team.job("second").status.admitted), None))
            expect(page.locator("#sites")).to_contain_text("6 of 6 GPUs in use")
            assert not (there if winner is here else here).job("second").status.admitted
            expect(page.get_by_role("region", name="card-hours")).to_contain_text("default")
        finally:
            for resource in (SITES, SHARED_QUOTAS):
                kube.write("DELETE", resource.path(), {})
