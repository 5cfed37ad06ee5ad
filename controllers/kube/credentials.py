"""Finds the cluster and our credentials in a kubeconfig or a service account, as kubectl does."""

import os
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from controllers.kube import upstream
from controllers.kube.errors import CredentialsError

# The `kubernetes` package reads token and certificate files once, so we load them again this often.
RELOAD_SECONDS = 60.0
# Running an exec plugin can be slow or ask for a login, so its answer is kept longer.
PLUGIN_RELOAD_SECONDS = 600.0
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


@dataclass(frozen=True)
class Credentials:
    configuration: Any = field(repr=False)
    headers: list[tuple[str, str]] = field(repr=False)
    files: list[str]  # empty in a pod
    context: str
    namespace: str
    reload_after: float

    @property
    def server(self) -> str:
        return str(self.configuration.host)

    def transport(self) -> tuple[object, ...]:
        """The settings that an open connection depends on. The token is not one, since each request carries it."""
        given = self.configuration
        files = (given.ssl_ca_cert, given.cert_file, given.key_file)
        try:
            contents = [Path(name).read_bytes() if name else b"" for name in files]
        except OSError as error:
            raise CredentialsError(f"cannot read {error.filename}: {error.strerror}") from None
        return given.host, given.proxy, given.verify_ssl, given.tls_server_name, *files, *contents


def load_credentials(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """Use `kubeconfig`, else $KUBECONFIG, else ~/.kube/config, else the pod's service account.

    The first two may list several files. Nothing is ever written to them.
    """
    import yaml  # gpuctl needs none to ask whether there are credentials

    listed = kubeconfig or _default_kubeconfig()
    try:
        if files := _existing(listed):
            return _from_files(files, context)
        if not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _from_service_account()
    except upstream.module("config.config_exception").ConfigException as error:
        # The rest of the package's message can quote a whole user entry, token included.
        raise CredentialsError(f"cannot use the kubeconfig {listed}: {str(error).split('{')[0]}") from None
    except OSError as error:
        raise CredentialsError(f"cannot read {error.filename}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        raise CredentialsError(f"{listed} is not a valid kubeconfig") from None
    raise CredentialsError(f"no kubeconfig at {listed}: name one with --kubeconfig or KUBECONFIG")


def has_credentials() -> bool:
    """Whether there is a kubeconfig or a mounted service account to load, be it usable or not."""
    try:
        in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and _service_token().is_file()
        return in_pod or bool(_existing(_default_kubeconfig()))
    except OSError:  # loading them will say what is wrong
        return True


def _service_token() -> Path:
    return Path(upstream.module("config.incluster_config").SERVICE_TOKEN_FILENAME)


def _default_kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def _existing(listed: str) -> list[str]:
    paths = [Path(name).expanduser().absolute() for name in listed.split(os.pathsep) if name]
    return [str(path) for path in paths if path.is_file() and path.stat().st_size]


def _from_files(files: list[str], context: str | None) -> Credentials:
    kube_config = upstream.module("config.kube_config")
    merged = kube_config.KubeConfigMerger(os.pathsep.join(files))
    # The first file to set a current context wins in kubectl; the package would take the last.
    current = (config.get("current-context") for config in merged.config_files.values())
    context = context or next(filter(None, current), None)
    known = [entry["name"] for entry in merged.config.value["contexts"]]
    if context not in known:
        wanted = f"no context {context!r}" if context else "no current context"
        raise CredentialsError(f"the kubeconfig has {wanted}; its contexts are: {', '.join(known) or 'none'}")

    users = {entry["name"]: _as_kubectl_reads(entry) for entry in merged.config.value["users"]}
    loader = kube_config.KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    chosen = loader.current_context["context"]
    user = users.get(chosen.get("user"), {})
    cluster = merged.config["clusters"].get_with_name(chosen["cluster"])["cluster"].value
    server = urlsplit(cluster.get("server", ""))
    if server.scheme not in ("https", "http") or not server.hostname:
        raise CredentialsError(f"the cluster {chosen['cluster']!r} needs a server such as https://HOST:6443")
    configuration = _configuration()
    if _LOOPBACK.fullmatch(server.hostname):
        configuration.proxy = None  # kubectl applies $HTTPS_PROXY only to other hosts
    loader.load_and_set(configuration)

    headers = _authorization(configuration)
    if user.get("tokenFile") and not headers:
        raise CredentialsError(f"the token file {user['tokenFile']} is empty")
    reload_after = RELOAD_SECONDS
    if plugin := user.get("exec"):
        # The package logs a plugin's failure and carries on anonymously.
        if not headers and not configuration.cert_file:
            raise CredentialsError(f"the credential plugin {plugin.get('command')!r} gave no credentials")
        expiry = getattr(loader, "expiry", None)
        lifetime = expiry.timestamp() - time.time() if expiry else PLUGIN_RELOAD_SECONDS
        reload_after = max(1.0, min(PLUGIN_RELOAD_SECONDS, 0.8 * lifetime))
    # The package ignores impersonation, which would give us more rights than kubectl has with the same file.
    if user.get("as"):
        headers.append(("Impersonate-User", user["as"]))
        headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    return Credentials(configuration, headers, files, str(context), chosen.get("namespace") or "default", reload_after)


def _as_kubectl_reads(entry: Any) -> dict[str, Any]:
    """A kubeconfig's user entry, changed in place where the `kubernetes` package would differ from kubectl."""
    user: dict[str, Any] = entry.value.get("user") or {}
    # The package looks for these beside the file that holds the cluster, which may be another one.
    directory = Path(entry.path).parent
    for name in ("client-certificate", "client-key"):
        if user.get(name):
            user[name] = str(directory / user[name])
    if (plugin := user.get("exec")) and os.sep in plugin["command"]:
        plugin["command"] = str(directory / plugin["command"])
    if user.get("tokenFile"):
        user.pop("token", None)  # only the file is ever rotated
    return user


def _from_service_account() -> Credentials:
    configuration = _configuration()
    upstream.module("config.incluster_config").load_incluster_config(configuration, try_refresh_token=False)
    namespace = _service_token().with_name("namespace").read_text().strip()
    return Credentials(configuration, _authorization(configuration), [], "", namespace, RELOAD_SECONDS)


def _configuration() -> Any:
    # `Connection` sets the pool's size. With none given here, the package imports multiprocessing to count the cores.
    return upstream.module("client.configuration").Configuration(connection_pool_maxsize=1)


def _authorization(configuration: Any) -> list[tuple[str, str]]:
    # A token file usually ends with a newline, which no header may hold.
    scheme, _, token = configuration.api_key.get("BearerToken", "").strip().partition(" ")
    if not (token.isascii() and token.isprintable()):
        # Left to http.client, the error would quote the token.
        raise CredentialsError("the token holds a line break or another character that no header may hold")
    return [("Authorization", f"{scheme} {token.strip()}")] if token else []
