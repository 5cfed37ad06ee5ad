"""Takes the pictures in docs/images from the lab's demo, waiting for each to have something to show.

python -m tests.pages.screenshots [NAME ...]
"""

import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.resources import PODS
from controllers.lab.simulators.kubelet.pods import EXIT_CODE
from tests.pages.visitor import Visitor, chromium, log_in
from tests.support.running import Console
from tests.support.waiting import until

IMAGES = Path(__file__).parents[2] / "docs/images"
PATIENCE = 600
USAGE_MINUTES = 8
REPLAYED_SECONDS = 270
LIGHT = ("array", "jobs", "node", "queue", "submit", "usage", "what_if")
SIZES = {
    "calendar": (1440, 1380),
    "checks": (1440, 920),
    "job": (1440, 1100),
    "wall": (1920, 1080),
    "health": (1440, 1040),
    "migrations": (1440, 1100),
    "usage": (1440, 1180),
    "what_if": (1440, 1256),
}


class Scenes:
    """Each method brings its scene about, and returns its page and a selector of what must be seen there.

    It may also return a function that works the page before the picture is taken.
    """

    def __init__(self, console):
        self._console = console

    def fleet(self):
        self._post("nodes/h100-c5/cordon", reason="A fan is to be changed")
        return "/", "#attention li:has-text('is Dead')"

    def wall(self):
        return "/wall/?scenes=fleet", "#attention .pill:has-text('is Dead')"

    def queue(self):
        return "/queue/", ".queued-job dt:has-text('Remedy')"

    def calendar(self):
        return "/calendar/", "#details:has-text('Running') .pill:has-text('Done')"

    def node(self):
        return "/nodes/h100-notebooks-1/", ".pill:has-text('Held but idle')"

    def ring(self):
        key, _ = self._row("rings", lambda key, row: row["stall"] and row["stall"]["seconds"] < 20)
        return f"/rings/{key}/", "#state:has-text('Stalled')"

    def job(self):
        key, _ = self._row("rings", lambda key, row: row["stall"])
        return f"/jobs/{key}/", "#page:has(#cause) #goodput dt:text-is('Lost')"

    def jobs(self):
        return "/jobs/", "#others .goodput"

    def array(self):
        spec = {"image": "registry.example/research/train:7", "command": ["sleep", "15"], "gpus": 1, "maxRestarts": 0}
        spec |= {"array": {"count": 200, "parallelism": 24}, "queue": "research"}
        metadata = {"namespace": "research", "name": "lr-sweep"}
        self._post("jobs", apiVersion="gpucloud.dev/v1", kind="GpuJob", metadata=metadata, spec=spec)
        kube = Client.connect(self._console.ready["kubeconfig"])
        for index in (5, 18, 29):
            pod = f"research/lr-sweep-{index}"
            until(lambda pod=pod: (found := kube.find(PODS, pod)) and found.status.phase == "Running", PATIENCE)
            kube.patch(PODS, pod, {"metadata": {"annotations": {EXIT_CODE: "1"}}})
        return "/jobs/research/lr-sweep/", "#copy-table tbody tr:nth-child(3)"

    def submit(self):
        data = {"name": "data", "persistentVolumeClaim": {"claimName": "corpus"}}
        spec = {
            "image": "registry.example/research/train:7",
            "command": ["python", "train.py", "--trial", "$(GPUCLOUD_ARRAY_INDEX)"],
            "gpus": 1,
            "array": {"count": 200, "parallelism": 16},
            "volumes": [data],
            "volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": True}],
            "envFrom": [{"secretRef": {"name": "wandb"}}],
            "queue": "research",
            "activeDeadlineSeconds": "2h",
        }
        manifest = {"apiVersion": "gpucloud.dev/v1", "kind": "GpuJob", "spec": spec}
        self._post("templates", namespace="research", name="lr-sweep", manifest=manifest)

        def finish(page):
            page.get_by_role("textbox", name="Name", exact=True).fill("lr-search")
            for group in page.locator(".groups details").all():
                group.evaluate("(group) => { group.open = false; }")

        return "/admin/dashboard/gpujob/add/?template=research/lr-sweep", ".job-size", finish

    def health(self):
        self._repair()
        return "/health/", ".state[aria-label=Validating] .repair"

    def checks(self):
        self._row("checks", lambda key, row: key == "status" and {"Slow", "BadLink"} <= row["machines"].keys())
        return "/health/?view=checks", ".trials a.named"

    def rewind(self):
        name = self._repair()
        _, repair = self._row("health", lambda key, row: key == f"repair/{name}" and row["finished"])
        began = next(parse_timestamp(move["at"]) for move in repair["history"] if move["phase"] == "Remediating")
        return f"/health/?at={format_timestamp(began + 2)}", ".state[aria-label=Remediating] .repair"

    def migrations(self):
        return "/migrations/", "#moving .panel"

    def capacity(self):
        return "/capacity/", ".providers .pod.ready"

    def usage(self):
        """The demo has no past, so this is the last hour's chart, once that has some minutes."""
        for model, price in (("", "1.20"), ("H100", "2.90")):
            self._post("prices", model=model, price=price, currency="USD")

        def minutes():
            time.sleep(5)
            return len(self._console.request("GET", "/api/v1/usage/last-hour").json()["at"])

        until(lambda: minutes() >= USAGE_MINUTES, PATIENCE + 60)
        return "/usage/", "#over-time .bars path"

    def what_if(self):
        def recorded():
            time.sleep(5)
            period = self._console.request("GET", "/api/v1/what-if/period").json()
            return "from" in period and parse_timestamp(period["to"]) - parse_timestamp(period["from"])

        until(lambda: recorded() >= REPLAYED_SECONDS, PATIENCE)

        def ask(page):
            servers = page.get_by_role("spinbutton", name="H100")
            servers.fill(str(int(servers.input_value()) + 8))
            page.get_by_role("spinbutton", name="Limit of speech").fill("96")
            page.get_by_role("button", name="Replay", exact=True).click()

        return "/what-if/", "#over-time .scatterlayer", ask

    def _repair(self):
        """Breaks a machine that has work on it, and returns its repair's name."""
        node, _ = self._row(
            "nodes", lambda key, row: row["domain"] == "rack-b" and row["holders"] and not row["repairs"]
        )
        self._post(f"nodes/{node}/inject", fault="off-bus")
        return self._row("nodes", lambda key, row: key == node and row["repair"])[1]["repair"]["name"]

    def _row(self, feed, wanted):
        def look():
            time.sleep(0.5)
            return next((each for each in self._console.feed(feed)["items"].items() if wanted(*each)), None)

        return until(look, PATIENCE)

    def _post(self, path, **body):
        answer = self._console.request("POST", f"/api/v1/{path}", body)
        assert answer.status in (200, 201), answer.data


def take(browser, console, login, name):
    path, subject, *steps = getattr(Scenes(console), name)()
    size = dict(zip(("width", "height"), SIZES.get(name, (1440, 900)), strict=True))
    theme = "light" if name in LIGHT else "dark"
    visitor = Visitor(browser, console.url, storage_state=login, viewport=size, color_scheme=theme)
    page = visitor.context.new_page()
    page.goto(path)
    for step in steps:
        step(page)
    expect(page.locator(subject).first).to_be_visible(timeout=1000 * PATIENCE)
    page.wait_for_timeout(1500)  # for what is on the move to arrive
    page.screenshot(path=IMAGES / f"{name.replace('_', '-')}.png")
    visitor.leave()
    print(f"took {name}.png")


def main(names):
    everything = [name for name in vars(Scenes) if not name.startswith("_")]
    if unknown := set(names).difference(everything):
        sys.exit(f"there is no picture called {min(unknown)}; they are {', '.join(everything)}")
    with (
        tempfile.TemporaryDirectory() as directory,
        Console(Path(directory) / "state") as console,
        chromium() as browser,
    ):
        login = log_in(browser, console.ready["loginUrl"])
        for name in names or everything:
            take(browser, console, login, name)


if __name__ == "__main__":
    main(sys.argv[1:])
