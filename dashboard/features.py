"""The list of the console's features. Each is a package under `dashboard`, and declares its own feeds and pages."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from django.core.exceptions import ImproperlyConfigured

# The bar at the top of every page, and each group of its menu, has the features' pages in this order.
FEATURES = (
    "nodes",
    "jobs",
    "submit",
    "logs",
    "scheduling",
    "teams",
    "calendar",
    "sharing",
    "training",
    "telemetry",
    "idle",
    "navigation",
    "artifacts",
    "health",
    "doctor",
    "rewind",
    "vms",
    "capacity",
    "usage",
    "whatif",
    "notifications",
    "feeds",
    "core",
)


def feature_modules(name: str) -> list[ModuleType]:
    """The module of this name, such as "feed" or "urls", from every feature that has one.

    These modules need Django's models, so call this only after Django has been set up.
    """
    found = {path.parent.name for path in Path(__file__).parent.glob(f"*/{name}.py")}
    if unlisted := sorted(found.difference(FEATURES)):
        raise ImproperlyConfigured(f"dashboard/{unlisted[0]} has a {name}.py; add it to FEATURES in {__name__}.")
    return [import_module(f"dashboard.{feature}.{name}") for feature in FEATURES if feature in found]
