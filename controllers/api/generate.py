"""`python -m controllers.api.generate` writes the CRDs and the manual's page of fields from the structs.

With `--check` it writes nothing, and exits 1 if a file differs from what it would write.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from controllers.api import reference
from controllers.api.checklog import CHECK_LOGS
from controllers.api.faultlog import FAULT_LOGS
from controllers.api.gpuclaim import GPU_CLAIMS
from controllers.api.gpugroup import GPU_GROUPS
from controllers.api.gpujob import GPU_JOBS
from controllers.api.gpuqueue import GPU_QUEUES
from controllers.api.gpureservation import GPU_RESERVATIONS
from controllers.api.gputopology import GPU_TOPOLOGIES
from controllers.api.healthcheck import CHECK_RUNS, HEALTH_CHECKS
from controllers.api.machinepool import MACHINE_POOLS, MACHINES
from controllers.api.maintenance import MAINTENANCES
from controllers.api.noderepair import NODE_REPAIRS
from controllers.api.openapi import definition
from controllers.api.provider import PROVIDERS
from controllers.api.sharedquota import SHARED_QUOTAS
from controllers.api.site import SITES
from controllers.kube.resources import Resource
from controllers.util.generated import ROOT, write_or_check

# In the order of the manual's page.
CUSTOM_RESOURCES: tuple[Resource[Any], ...] = (
    GPU_JOBS,
    GPU_GROUPS,
    GPU_QUEUES,
    GPU_RESERVATIONS,
    GPU_TOPOLOGIES,
    GPU_CLAIMS,
    NODE_REPAIRS,
    MAINTENANCES,
    FAULT_LOGS,
    HEALTH_CHECKS,
    CHECK_RUNS,
    CHECK_LOGS,
    PROVIDERS,
    MACHINE_POOLS,
    MACHINES,
    SITES,
    SHARED_QUOTAS,
)
CRD_DIRECTORY = Path("controllers/crds")
REFERENCE_PAGE = Path("docs/reference/resources.md")
COMMAND = "python -m controllers.api.generate"


def generated_files() -> dict[Path, str]:
    """The text of each generated file, by its path in the repository."""
    files = {}
    for resource in CUSTOM_RESOURCES:
        source = resource.shape.__module__.replace(".", "/")
        manifest = yaml.safe_dump(definition(resource), sort_keys=False, width=110)
        notice = f"# Generated from {source}.py by `{COMMAND}`. Do not edit.\n"
        files[CRD_DIRECTORY / f"{resource.plural}.yaml"] = notice + manifest
    notice = f"<!-- Generated from controllers/api by `{COMMAND}`. Do not edit. -->"
    files[REFERENCE_PAGE] = f"{reference.page(CUSTOM_RESOURCES)}\n{notice}\n"
    return files


def main(argv: Sequence[str] | None = None, root: Path = ROOT) -> int:
    files = {root / path: text for path, text in generated_files().items()}
    # Every file of this directory is installed, so a CRD that no struct declares must not stay unnoticed.
    strays = [path for path in root.glob(f"{CRD_DIRECTORY}/*") if path not in files]
    return write_or_check(COMMAND, argv, files, (f"{path} has no struct in CUSTOM_RESOURCES" for path in strays))


if __name__ == "__main__":
    sys.exit(main())
