import re

from playwright.sync_api import expect

from controllers.api.gpujob import GPU_JOBS
from controllers.kube.resources import SECRETS
from tests.pages.visitor import MARKUP, never_reloaded
from tests.support.builders import machines

SUBMIT = "/admin/dashboard/gpujob/add/"


def test_a_double_click_on_submit_sends_the_form_once(visitor, fleet, team):
    fleet(machines(1))
    page = visitor.open(SUBMIT)
    for label, text in {"Name": "train", "Namespace": team.namespace, "Image": "trainer:1"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.evaluate("addEventListener('submit', (event) => event.defaultPrevented || sessionStorage.sent++)")
    page.evaluate("sessionStorage.sent = 0")
    page.get_by_role("button", name="Submit", exact=True).dblclick()
    expect(page).to_have_url(re.compile("/queue/"))
    assert (page.evaluate("sessionStorage.sent"), len(team.jobs())) == ("1", 1)


def test_a_wrong_form_marks_its_field_and_keeps_what_was_typed(visitor, team):
    page = visitor.open(SUBMIT)
    for label, text in {"Name": "train", "Namespace": team.namespace, "Image": "trainer:1"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_text("Hardware").click()
    page.get_by_label("Memory for each worker").fill("16 gigs")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Memory for each worker")).to_have_accessible_description(re.compile("is not a size"))
    expect(page.get_by_label("Memory for each worker")).to_be_focused()
    expect(page.get_by_label("Image")).to_have_value("trainer:1")
    assert team.jobs() == []


def test_a_sweep_of_200_trials_takes_five_inputs_and_no_mouse(visitor, fleet, team):
    fleet(machines(1))
    page = visitor.open(SUBMIT)
    page.evaluate("addEventListener('input', (event) => { sessionStorage[`touched ${event.target.name}`] = 1 })")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    command = "python train.py --trial $(GPUCLOUD_ARRAY_INDEX)"
    for tabs, text in [(0, "sweep"), (1, team.namespace), (1, "trainer:1"), (1, command), (3, "200")]:
        for _ in range(tabs):
            page.keyboard.press("Tab")
        page.keyboard.insert_text(text)
    expect(page.locator(".sweep-hint")).to_contain_text("GPUCLOUD_ARRAY_INDEX, from 0 to 199")
    expect(page.locator("#preview")).to_contain_text("200 copies")
    expect(page.locator(".groups [open]")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"/jobs/{team.key('sweep')}/"))
    job = team.job("sweep")
    team.kube.delete(GPU_JOBS, job)
    assert (job.spec.array.count, job.spec.command[-1]) == (200, "$(GPUCLOUD_ARRAY_INDEX)")
    assert page.evaluate("Object.keys(sessionStorage).filter((key) => key.startsWith('touched')).length") == 5


def test_choices_follow_the_namespace_and_the_job_survives_yaml_and_a_template(visitor, fleet, team):
    fleet(machines(1))
    team.kube.create(SECRETS, {"metadata": {"name": "hub", "namespace": team.namespace}, "stringData": {"A": "b"}})
    page = visitor.open(SUBMIT)
    for label, text in {"Name": "train", "Namespace": team.namespace, "Image": "trainer:1"}.items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_text("Variables and secrets").click()
    page.get_by_role("button", name="Add a Secret").click()
    expect(page.get_by_role("option", name="hub")).to_be_visible()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_text("Variables and secrets").click()
    expect(page.locator("summary", has_text="Variables and secrets")).to_contain_text("Secrets hub")

    page.get_by_role("link", name="YAML").click()
    text = page.get_by_role("textbox", name="Manifest")
    expect(text).to_have_value(re.compile("secretRef:\n +name: hub"))
    wanted = text.input_value() + "  args: ['<b>']\n"
    text.fill(wanted + "  [")
    page.get_by_role("link", name="Form").click()
    expect(text).to_have_accessible_description(re.compile("not valid YAML"))
    expect(text).to_have_value(wanted + "  [")
    text.fill(wanted)
    page.get_by_role("link", name="Form").click()
    expect(page.locator(".kept")).to_contain_text("Kept from the YAML: args")

    page.get_by_role("button", name="Templates…").click()
    page.get_by_label("Save this job as").fill("usual")
    page.get_by_label("Description").fill(MARKUP)
    page.keyboard.press("Enter")
    usual = page.get_by_role("button", name="usual", exact=True)
    expect(usual).to_be_visible()
    page.get_by_label("Namespace", exact=True).fill("default")
    expect(usual).to_be_hidden()
    page.get_by_role("group", name="Secrets").get_by_role("combobox").click()
    expect(page.get_by_role("option", name="hub")).to_be_hidden()
    page.get_by_label("Namespace", exact=True).fill(team.namespace)
    page.get_by_label("Image").fill("other:2")
    usual.click()
    expect(page.get_by_label("Image")).to_have_value("trainer:1")
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_label("Image")).to_have_value("other:2")

    page.get_by_role("button", name="Templates…").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Delete usual").click()
    page.get_by_role("button", name="Delete for everybody").click()
    expect(page.get_by_role("dialog")).to_contain_text("No templates yet")
    page.keyboard.press("Escape")

    page.set_viewport_size({"width": 390, "height": 844})
    expect(page.locator("#preview .pill")).to_be_in_viewport()
    assert (never_reloaded(page), page.evaluate("document.documentElement.scrollWidth")) == (True, 390)
    page.get_by_role("button", name="Submit", exact=True).click()
    expect(page).to_have_url(re.compile("/queue/"))
    spec = team.job().spec
    assert (spec.image, spec.args, spec.env_from[0].secret_ref.name) == ("other:2", ("<b>",), "hub")
