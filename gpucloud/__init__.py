"""gpucloud's Python client.

from gpucloud import Client

client = Client()  # as `gpuctl login` left it, or from GPUCLOUD_URL and GPUCLOUD_TOKEN
job = client.submit("train", image="pytorch", gpus=8, command=["torchrun", "train.py"])
print(client.wait(job).state)
"""

from controllers.client.client import Client
from controllers.client.errors import (
    ClientError,
    Conflict,
    Forbidden,
    LoginRequired,
    NotFound,
    Unavailable,
    WaitTimeout,
)
from controllers.client.results import Job, Outcome

__all__ = [
    "Client",
    "ClientError",
    "Conflict",
    "Forbidden",
    "Job",
    "LoginRequired",
    "NotFound",
    "Outcome",
    "Unavailable",
    "WaitTimeout",
]
