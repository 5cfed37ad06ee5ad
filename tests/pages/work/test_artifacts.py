from playwright.sync_api import expect

from controllers.sdk.gpucloud_artifacts import Store
from tests.artifacts.support import noise
from tests.pages.visitor import never_reloaded, row


def test_versions_appear_as_they_are_pushed_and_show_what_they_share(visitor, console, tmp_path):
    page, store = visitor.open("/artifacts/"), Store(console.url, console.token)
    expect(page.locator("#empty")).to_contain_text("gpuctl artifact push")
    first = noise(8000)
    for tag, data in {"model:v1": first, "other": noise(500, 1), "model:v2": first[:6000] + noise(2000, 2)}.items():
        (tmp_path / "file").write_bytes(data)
        store.push(tmp_path / "file", tag, chunk_bytes=1000)

    expect(page.locator(".tag-group").first.locator(".name")).to_have_text(["model:v1", "model:v2"])
    strip = page.get_by_role("img", name="model:v2 shares chunks with model:v1")
    shared = strip.get_by_title("6 chunks")
    assert round(shared.bounding_box()["width"] / strip.bounding_box()["width"], 2) == 0.75
    expect(page.locator("#tiles")).to_contain_text("36%")

    page.get_by_label("Tags that begin with").fill("oth")
    expect(row(page, "model:v1")).to_have_count(0)
    expect(row(page, "other")).to_contain_text("500 B")
    assert page.url.endswith("?prefix=oth")
    assert never_reloaded(page)
    page.set_viewport_size({"width": 390, "height": 844})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
