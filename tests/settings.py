"""The product's settings, with their state in a directory that goes when the process ends."""

import atexit
import os
import shutil
import tempfile
from unittest import mock

_state = tempfile.mkdtemp(prefix="gpucloud-tests-")
atexit.register(shutil.rmtree, _state, ignore_errors=True)

with mock.patch.dict(os.environ, GPUCLOUD_STATE=_state, GPUCLOUD_INSTALLATION_ID="tests"):
    from dashboard.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
