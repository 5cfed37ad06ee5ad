import re

from playwright.sync_api import expect

from controllers.api import names
from controllers.cli.main import main as gpuctl
from controllers.kube.resources import NAMESPACES
from tests.support.builders import machines


def test_the_controllers_page_shows_the_leader_its_caches_and_the_keys_it_worked_on(visitor, fleet, team):
    fleet(machines(3))
    page = visitor.open("/controllers/")
    job = team.start()
    expect(page.locator("#verdict")).to_contain_text("Every step")
    expect(page.locator(".worker .pills").first).to_contain_text("Leader")
    expect(page.locator('tr[data-key="nodes"] td').nth(2)).to_have_text("3")
    expect(page.locator('.work-queue[data-key="jobs"]')).to_contain_text(job.key)


def test_the_doctor_says_what_to_paste_and_then_that_it_has_helped(visitor, console, fleet, kube, monkeypatch):
    fleet(machines(2))
    label = {"pod-security.kubernetes.io/enforce": "baseline"}
    kube.patch(NAMESPACES, names.REPAIR_NAMESPACE, {"metadata": {"labels": label}})
    try:
        page = visitor.open("/doctor/")
        reboot = page.locator('.feature[data-key="reboot"]')
        expect(reboot).to_contain_text("Blocked")
        expect(page.locator("#tiles")).to_contain_text("simulated")
        reboot.click()
        expect(page).to_have_url(re.compile(r"\?feature=reboot$"))
        expect(page.locator("#changes pre")).to_have_text(
            re.compile("^kubectl label .* gpucloud-repair .*=privileged$")
        )
    finally:
        kube.patch(NAMESPACES, names.REPAIR_NAMESPACE, {"metadata": {"labels": dict.fromkeys(label, "privileged")}})
    page.get_by_role("button", name="Check again").click()
    expect(reboot).to_contain_text("Works")
    expect(page.locator("#changes")).to_contain_text("Nothing to change")

    monkeypatch.setenv("GPUCLOUD_URL", console.url)
    monkeypatch.setenv("GPUCLOUD_TOKEN", console.ready["token"])
    assert gpuctl(["doctor", "--console", "reboot", "burn-in"]) == 0
