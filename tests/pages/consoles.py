"""A browser that is logged in to a console on the tests' cluster."""

import pytest

from controllers.lab.simulators.nvidia.dcgm_exporter import url_template
from tests.capacity.support import QUICK
from tests.pages.visitor import chromium, log_in
from tests.support import rig
from tests.support.builders import PATIENT
from tests.support.running import Console

REPAIRING = {"repair": "full", "repair_image": "repair:1", "burn_in_image": "burn:1"}


def console_fixtures(scope):
    """`browser`, `console` and `login`, for a module or a package.

    They cannot last a session. The console's controllers would act on other tests' objects, and Playwright keeps an
    event loop running, beside which Django refuses to use its database.
    """

    @pytest.fixture(scope=scope)
    def browser():
        with chromium() as launched:
            yield launched

    @pytest.fixture(scope=scope)
    def console(plane, tmp_path_factory):
        state = tmp_path_factory.mktemp("pages") / "state"
        settings = {"installation_id": rig.INSTALLATION_ID, "preview_seconds": 40, **PATIENT, **REPAIRING}
        handlers = url_template(plane.ports["virt-handler"])
        settings |= {"kubevirt_metrics": handlers, "migration_seconds": 0.25, "migration_link": "100Gbps"}
        settings |= {"site": "shelf", "site_seconds": 0.5, "usage_seconds": 1, **QUICK}
        with Console(state, "--kubeconfig", plane.kubeconfig, **settings) as running:
            yield running

    @pytest.fixture(scope=scope)
    def login(browser, console):
        return log_in(browser, console.ready["loginUrl"])

    return browser, console, login
