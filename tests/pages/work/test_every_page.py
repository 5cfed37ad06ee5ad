import pytest
from playwright.sync_api import expect

from controllers.lab.fleets import home
from tests.pages.nodes import cordon
from tests.pages.visitor import MARKUP, Visitor
from tests.support.builders import machines, manifest


def test_text_from_the_cluster_stays_text(visitor, console, fleet, team):
    fleet(machines(1))
    cordon(console, "a1", MARKUP)
    document = manifest(image="<script>window.ran=true</script>")
    document["metadata"] |= {"namespace": team.namespace, "annotations": {"gpucloud.dev/submitted-by": MARKUP}}
    team.kube.write("POST", f"/apis/gpucloud.dev/v1/namespaces/{team.namespace}/gpujobs", document)
    admin = ("/admin/dashboard/node/", "/admin/dashboard/gpujob/", "/admin/dashboard/auditentry/")
    for path in ("/nodes/a1/", "/queue/", f"/jobs/{team.key('train')}/", *admin):
        page = visitor.open(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.evaluate("[window.ran, document.querySelector('main img[src=x], main script')]") == [None, None]


def test_empty_pages_say_what_would_fill_them(visitor, fleet):
    page = visitor.open("/")
    expect(page.locator("#empty")).to_contain_text("This cluster has no nodes")
    fleet(machines(1, gpus=0))
    expect(page.locator("#empty")).to_contain_text("Install NVIDIA's device plugin")
    expect(visitor.open("/queue/").locator("#lanes")).to_contain_text("gpuctl submit")


@pytest.mark.parametrize("width", [390, 1920])
def test_no_page_is_wider_than_its_window(browser, console, login, fleet, team, width):
    fleet(home() + machines(4, gpus=8))
    job = team.start("a-job-with-a-name-that-goes-on-for-rather-a-long-time", gpus=8, workers=2)
    someone = Visitor(browser, console.url, storage_state=login, viewport={"width": width, "height": 844})
    pages = (
        "/",
        "/queue/",
        f"/nodes/{job.status.nodes[0]}/",
        f"/jobs/{job.key}/",
        "/controllers/",
        "/admin/dashboard/node/",
    )
    for path in (*pages, "/admin/dashboard/gpuqueue/"):
        page = someone.open(path)
        expect(page.locator("table.rows tbody tr:visible").first).to_be_visible()
        assert (path, page.evaluate("document.documentElement.scrollWidth")) == (path, width)
        page.close()
    someone.leave()
