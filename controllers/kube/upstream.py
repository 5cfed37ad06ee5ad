"""Single modules of the `kubernetes` package, loaded without the rest of it.

Importing any part of the package runs its `__init__`, which loads pydantic, requests and oauthlib, and takes longer
than all else that `gpuctl jobs` does. We need a few files, and those use the large libraries only to refresh an OIDC
token. So we run the package's own files as private copies, in which such imports wait for their first use.
`sys.modules` is not touched, and `import kubernetes` elsewhere in the process gives the usual package.
"""

import builtins
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec, module_from_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace
from typing import Any

PACKAGE = "kubernetes"
_DEFERRED = (
    *("oauthlib.oauth2", "requests_oauthlib", "multiprocessing", "subprocess"),
    *("kubernetes.client", "kubernetes.utils.retry"),
)

_loaded: dict[str, Any] = {}
_lock = threading.RLock()


def module(name: str) -> Any:
    """The package's module of this name, such as "config.kube_config"."""
    with _lock:
        if name not in _loaded:
            _loaded[name] = _load(name)
        return _loaded[name]


def _load(name: str) -> Any:
    package = find_spec(PACKAGE)
    path = Path(package.origin).parent / f"{name.replace('.', '/')}.py" if package and package.origin else None
    spec = spec_from_file_location(f"{PACKAGE}.{name}", path) if path and path.is_file() else None
    if not (spec and spec.loader):
        return import_module(f"{PACKAGE}.{name}")  # a subpackage, or an installation that has no source files
    copy = module_from_spec(spec)
    vars(copy)["__builtins__"] = {**vars(builtins), "__import__": _import}
    spec.loader.exec_module(copy)
    return copy


def _import(name: str, scope: Mapping[str, Any], _: object = None, names: Sequence[str] = (), level: int = 0) -> Any:
    """What an `import` statement does in a private copy."""
    if level:
        name = resolve_name("." * level + name, scope["__package__"])
    if name in _DEFERRED:
        if not names:
            return _Deferred(lambda: builtins.__import__(name))
        return SimpleNamespace(**{each: _member(name, each) for each in names})
    if names and name.startswith(f"{PACKAGE}."):
        return module(name.removeprefix(f"{PACKAGE}."))
    return builtins.__import__(name, fromlist=names or ())


def _member(source: str, name: str) -> Any:
    if (source, name) == ("kubernetes.client", "Configuration"):
        return module("client.configuration").Configuration
    return _Deferred(lambda: getattr(import_module(source), name))


class _Deferred:
    """Stands for a module, a class or a function, which is imported when it is called or looked into."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    def __getattr__(self, name: str) -> Any:
        return getattr(self._load(), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)
