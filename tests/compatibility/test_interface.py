"""What a program could use in a release is still there. test_upgrade.py holds the feeds, which need a cluster."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.releases import CHECKOUT
from tests.support.running import environment

KINDS = ("routes", "requests", "flags", "resources", "chart values", "Python names", "settings")


@pytest.fixture(scope="module")
def interface_of(tmp_path_factory):
    @cache
    def read(checkout):
        variables = environment(state=tmp_path_factory.mktemp("state"))
        variables |= {"PYTHONPATH": str(checkout), "DJANGO_SETTINGS_MODULE": "dashboard.settings"}
        argv = [sys.executable, Path(__file__).with_name("interface.py")]
        printed = subprocess.check_output(argv, cwd=checkout, env=variables)
        return {kind: set(facts) for kind, facts in json.loads(printed).items()}

    return read


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_that_a_release_offered_is_gone(release, interface_of, kind):
    released, current = interface_of(release)[kind], interface_of(CHECKOUT)[kind]
    assert len(released) > 30
    assert sorted(fact for fact in released - current if " requires " not in fact) == []


@pytest.mark.parametrize("kind", ["requests", "flags", "resources", "Python names"])
def test_nothing_that_a_release_offered_requires_more_than_it_did(release, interface_of, kind):
    released, current = interface_of(release)[kind], interface_of(CHECKOUT)[kind]
    requirements = [fact for fact in current - released if " requires " in fact]
    assert sorted(fact for fact in requirements if fact.partition(" requires ")[0] in released) == []
