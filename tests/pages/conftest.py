import pytest
from playwright.sync_api import expect

from tests.console.faults import fault_menu
from tests.console.policies import policies
from tests.pages.consoles import console_fixtures
from tests.pages.visitor import Visitor
from tests.support.builders import Team

__all__ = ["fault_menu", "policies"]

expect.set_options(timeout=45_000)


browser, console, login = console_fixtures("module")


@pytest.fixture
def visitor(browser, console, login):
    """Logged in as the operator. The test fails if any page logs an error."""
    someone = Visitor(browser, console.url, storage_state=login)
    yield someone
    someone.leave()


@pytest.fixture
def team(kube, namespace):
    return Team(kube, namespace)
