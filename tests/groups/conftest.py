import pytest

from tests.groups.support import Tenant
from tests.jobs.fixtures import cluster

__all__ = ["cluster"]


@pytest.fixture
def team(kube, namespace, fleet):
    return Tenant(kube, namespace)
