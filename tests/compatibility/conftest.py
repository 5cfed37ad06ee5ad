import pytest

from tests.support.releases import unpack

RELEASES = ("e89ab3c",)  # the commit of each release, oldest first


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A directory with the files of a released commit."""
    return unpack(request.param, tmp_path_factory.mktemp(request.param))
