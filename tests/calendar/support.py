from contextlib import suppress

import pytest

from controllers.api.gpureservation import GPU_RESERVATIONS
from controllers.api.maintenance import MAINTENANCES
from controllers.kube.errors import NotFound


@pytest.fixture
def plans(kube):
    """Maintenances and reservations are cluster-wide, so they go when their test ends."""
    yield
    for resource in (MAINTENANCES, GPU_RESERVATIONS):
        for each in kube.list(resource):
            with suppress(NotFound):
                kube.patch(resource, each.name, {"metadata": {"finalizers": None}})
                kube.delete(resource, each)
