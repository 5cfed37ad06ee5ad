"""The rights that a worker needs. They are read from the chart's own list, to which `rights.yaml` is a link."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from itertools import product
from typing import Any

import yaml

from controllers.api import names

ALWAYS = "always"
WRITING = "writing"
READ_VERBS = ("get", "list", "watch")


@dataclass(frozen=True, order=True)
class Right:
    verb: str
    group: str
    resource: str  # with its subresource, as in pods/log
    namespace: str = ""
    name: str = ""
    when: str = field(default=ALWAYS)  # ALWAYS, WRITING, or the key of the chart's `rights` that grants it

    @property
    def kind(self) -> str:
        return self.resource.partition("/")[0]

    @property
    def optional(self) -> bool:
        return self.when not in (ALWAYS, WRITING)

    @property
    def target(self) -> str:
        """What it is a right to, as in `jobs.batch in gpucloud-repair`."""
        kind, slash, below = self.resource.partition("/")
        words = [f"{kind}{'.' if self.group else ''}{self.group}{slash}{below}", self.name]
        return " ".join(filter(None, [*words, self.namespace and f"in {self.namespace}"]))

    def attributes(self) -> dict[str, str]:
        """As an access review asks for it."""
        asked = {"verb": self.verb, "group": self.group, "resource": self.kind, "name": self.name}
        return {**asked, "subresource": self.resource.partition("/")[2], "namespace": self.namespace}


@cache
def _grants() -> list[dict[str, Any]]:
    return list(yaml.safe_load(files(__package__).joinpath("rights.yaml").read_text(encoding="utf-8")))


def worker_rights(sharing: Collection[str], agent_leases: str = names.SYSTEM_NAMESPACE) -> list[Right]:
    """Every right that the chart can give a worker, which shares GPUs in the namespaces `sharing`."""
    rights = [Right(verb, "coordination.k8s.io", "leases", agent_leases) for verb in ("list", "watch")]
    rights += (right for grant in _grants() if "worker" in grant["who"] for right in _rights_of(grant, sharing))
    return list(dict.fromkeys(rights))


def exec_rights(namespaces: Collection[str]) -> list[Right]:
    """What the web servers need to exec in these namespaces, of which `*` stands for all."""
    where = [""] if "*" in namespaces else set(namespaces)
    return [right for grant in _grants() if grant["when"] == "exec" for right in _rights_of(grant, where)]


def _rights_of(grant: dict[str, Any], chosen: Collection[str]) -> Iterator[Right]:
    """`chosen` are the namespaces of a grant that leaves them to the chart's values."""
    places = grant.get("namespaces", [""])
    where = sorted(chosen) if isinstance(places, str) else places
    for rule in grant["rules"]:
        parts = product(rule["verbs"], rule["apiGroups"], rule["resources"], where, rule.get("resourceNames", [""]))
        yield from (Right(*each, when=grant["when"]) for each in parts)  # type: ignore[misc]


def in_words(rights: Iterable[Right]) -> list[str]:
    """Such as `list or watch pods`, one for each target."""
    verbs: dict[str, dict[str, None]] = {}
    for right in rights:
        verbs.setdefault(right.target, {})[right.verb] = None
    return [f"{' or '.join(each)} {target}" for target, each in verbs.items()]


def manifests(rights: Collection[Right], subject: dict[str, str]) -> list[dict[str, Any]]:
    """Roles and bindings that give exactly these rights. They are named after them, so that they replace no others."""
    name = f"gpucloud-{hashlib.sha256(repr((sorted(rights), subject)).encode()).hexdigest()[:8]}"
    group = "rbac.authorization.k8s.io"
    made: list[dict[str, Any]] = []
    for namespace in sorted({each.namespace for each in rights}):
        verbs: dict[tuple[str, str, str], set[str]] = {}
        for each in sorted(each for each in rights if each.namespace == namespace):
            verbs.setdefault((each.group, each.resource, each.name), set()).add(each.verb)
        rules = [
            {"apiGroups": [api], "resources": [resource], "verbs": sorted(each)}
            | ({"resourceNames": [only]} if only else {})
            for (api, resource, only), each in verbs.items()
        ]
        kind = "Role" if namespace else "ClusterRole"
        head = {"apiVersion": f"{group}/v1", "kind": kind}
        metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
        reference = {"apiGroup": group, "kind": kind, "name": name}
        made.append(head | {"metadata": metadata, "rules": rules})
        made.append(
            head | {"kind": f"{kind}Binding", "metadata": metadata, "roleRef": reference, "subjects": [subject]}
        )
    return made
