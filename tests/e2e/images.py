"""The container images that the guests hold, built with buildah from Debian's packages and this checkout."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e.cache import cached, debian, directory, run

ROOT = Path(__file__).parents[2]
CONTAINERS = Path(__file__).parent / "containers"
TAG = "test"
BUSYBOX, BURN_IN, PYTHON, TORCH, STORES, PRODUCT = (
    f"localhost/{name}:{TAG}" for name in ("busybox", "burn-in", "python", "torch", "stores", "gpucloud")
)
DRIVER_MANAGER = "localhost/k8s-driver-manager:v0.11.0"  # the tag tells a repair that a boot evicts the other operands
PYTHON_PACKAGES = ("python3-venv", "python-is-python3", "libstdc++6", "ca-certificates", "tzdata")
NO_DATABASE = (
    '--essential-hook=mkdir -p "$1/etc/postgresql-common/createcluster.d"'
    ' && echo create_main_cluster = false >"$1/etc/postgresql-common/createcluster.d/none.conf"'
)
SOURCE = (
    "pyproject.toml",
    "constraints.txt",
    "README.md",
    "controllers",
    "dashboard",
    "gpucloud",
    "static",
    "templates",
)


def archives():
    busybox = _image(BUSYBOX, "busybox", Path("/bin/busybox"))
    python = _image(PYTHON, "debian", debian("python-system", PYTHON_PACKAGES))
    return [
        busybox,
        python,
        _image(BURN_IN, "burn-in", base=busybox),
        _image(DRIVER_MANAGER, "driver-manager", base=busybox),
        _image(TORCH, "torch", base=python, options=[f"--volume={_torch_wheels()}:/mnt:ro"]),
        _image(STORES, "stores", debian("stores-system", ("postgresql-15", "redis-server"), NO_DATABASE)),
        _product(python),
    ]


def _image(name, recipe, *files, base="", options=()):
    """Its context is that directory of `containers`, and these files."""

    def build(out):
        with tempfile.TemporaryDirectory(dir=directory()) as context:
            shutil.copytree(CONTAINERS / recipe, context, dirs_exist_ok=True)
            for file in files:
                shutil.copy(file, context)
            _build(name, out, *options, context)

    return _cached(name, [CONTAINERS / recipe, *files, str(base), *options], build)


def _product(base):
    dockerfile = ROOT / "deploy/Dockerfile"
    # pip in the build trusts the authorities that this machine trusts.
    trust = "--volume=/etc/ssl/certs/ca-certificates.crt:/etc/ssl/certs/ca-certificates.crt:ro"

    def build(out):
        _build(PRODUCT, out, "--layers", f"--file={dockerfile}", f"--build-arg=BASE={PYTHON}", trust, ROOT)

    return _cached(PRODUCT, [dockerfile, *(ROOT / each for each in SOURCE), str(base)], build)


def _torch_wheels():
    requirements = CONTAINERS / "torch/requirements.txt"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--python-version=3.11", "--only-binary=:all:"]
    return cached("torch-wheels", [requirements], lambda out: run(*pip, "--requirement", requirements, "--dest", out))


def _cached(name, inputs, build):
    return cached(f"{name.removeprefix('localhost/').partition(':')[0]}-image", inputs, build) / "image.tar"


def _build(name, out, *arguments):
    # Steps run in a chroot, so no container runs on the host. What buildah mounts goes with its namespace.
    storage = directory() / "buildah"
    buildah = ["unshare", "--mount", "buildah", f"--root={storage}/root", f"--runroot={storage}/run"]
    buildah.append("--storage-driver=overlay")
    run(*buildah, "build", "--quiet", "--isolation=chroot", "--pull-never", f"--tag={name}", *arguments)
    run(*buildah, "push", "--quiet", "--disable-compression", name, f"oci-archive:{out}/image.tar:{name}")
    run(*buildah, "rmi", "--prune", stdout=subprocess.DEVNULL)
