"""A job's volumes, Secrets and ConfigMaps as people think of them: one thing, and where the job finds it.

A spec spreads each over `volumes`, `volumeMounts`, `env` and `envFrom`. A flag and a row of the form both give the same
parts, which are checked here. Every mistake is a ValueError with a sentence that names the cause.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar, Self

from controllers.api import names
from controllers.util.units import size_as_quantity

Entry = dict[str, Any]  # of one of a spec's lists
LISTS = ("volumes", "volumeMounts", "env", "envFrom")


@dataclass(frozen=True)
class Volume:
    """A PersistentVolumeClaim, or a directory of one as `CLAIM/DIRECTORY`."""

    claim: str
    path: str
    read_only: bool = False

    syntax: ClassVar = "CLAIM:/PATH[:ro]"

    def __post_init__(self) -> None:
        name, _, directory = self.claim.partition("/")
        if self.claim.startswith(("/", ".", "~")):
            raise ValueError(f"{self.claim!r} is a directory; a job can mount only a PersistentVolumeClaim, by name")
        _check_name(name, "claim")
        if ".." in directory.split("/") or directory.startswith("/"):
            raise ValueError(f"{directory!r} is not a directory within the claim")
        _check_path(self.path, name)

    @classmethod
    def parse(cls, text: str) -> Self:
        claim, _, rest = text.partition(":")
        path, colon, mode = rest.partition(":")
        if colon and mode not in ("ro", "rw"):
            raise ValueError(f"{mode!r} is neither ro nor rw; give {cls.syntax}")
        return cls(claim, path, mode == "ro")

    def add_to(self, spec: Entry) -> None:
        name, _, directory = self.claim.partition("/")
        # Two volumes of one claim would keep the pod from starting, so its mounts share one.
        named = (each for each in spec["volumes"] if "name" in each)
        sharing = (each for each in named if (each.get("persistentVolumeClaim") or {}).get("claimName") == name)
        source = {"claimName": name} | _given(readOnly=self.read_only)
        volume = next(sharing, None) or _add_volume(spec, f"claim-{name}", {"persistentVolumeClaim": source})
        if not self.read_only and volume["persistentVolumeClaim"].pop("readOnly", False):
            for mount in spec["volumeMounts"]:
                if mount.get("name") == volume["name"]:
                    mount["readOnly"] = True
        _add_mount(spec, volume, self.path, subPath=directory, readOnly=self.read_only)


@dataclass(frozen=True)
class Scratch:
    """An empty directory on the node's disk, which lasts as long as the pod."""

    path: str
    size: str = ""

    syntax: ClassVar = "/PATH[:SIZE]"

    def __post_init__(self) -> None:
        _check_path(self.path, "the scratch space")
        if self.size:  # so that it equals the attachment that is read back from a spec
            object.__setattr__(self, "size", size_as_quantity(self.size))

    @classmethod
    def parse(cls, text: str) -> Self:
        path, _, size = text.partition(":")
        return cls(path, size)

    def add_to(self, spec: Entry) -> None:
        source = {"emptyDir": _given(sizeLimit=self.size)}
        _add_mount(spec, _add_volume(spec, "scratch", source), self.path)


@dataclass(frozen=True)
class _Keys:
    """All keys of an object, or one. They become files if `target` is a path, and otherwise variables."""

    name: str
    key: str = ""
    target: str = ""  # without one, a variable has its key's name

    syntax: ClassVar = "NAME[/KEY][:VARIABLE|:/PATH]"
    kind: ClassVar[str]
    source: ClassVar[str]  # as the fields of a spec spell the kind
    name_field: ClassVar[str]  # of a volume's source

    def __post_init__(self) -> None:
        if "=" in self.name:  # what follows may be the secret itself, so it is not repeated
            raise ValueError(f"give the name of a {self.kind}, and not a value; one key is NAME/KEY:VARIABLE")
        _check_name(self.name, self.kind)
        if self.key and (not re.fullmatch(r"[-._a-zA-Z0-9]{1,253}", self.key) or self.key.startswith("..")):
            raise ValueError(f"{self.key!r} is not a key, which has only letters, digits, '-', '_' and '.'")
        if self.target.startswith("/"):
            _check_path(self.target, self.name)
        elif self.target and not re.fullmatch(r"[-._a-zA-Z][-._a-zA-Z0-9]*", self.target):
            raise ValueError(f"{self.target!r} is neither a variable's name nor a path that starts with /")
        elif self.target and not self.key:
            raise ValueError(f"say which key of {self.name} is to be the variable {self.target}")

    @classmethod
    def parse(cls, text: str) -> Self:
        source, _, target = text.partition(":")
        name, _, key = source.partition("/")
        return cls(name, key, target)

    def add_to(self, spec: Entry) -> None:
        if self.target.startswith("/"):
            # Without `items`, a misspelt key would be mounted as an empty directory.
            source = {self.source: {self.name_field: self.name, **_only(self.key)}}
            volume = _add_volume(spec, f"{self.source.lower()}-{self.name}", source)
            _add_mount(spec, volume, self.target, subPath=self.key, readOnly=True)
        elif self.key:
            name = self.target or self.key
            if any(each.get("name") == name for each in spec["env"]):
                raise ValueError(f"the variable {name} is given twice")
            # Before the plain variables, which can refer only to earlier ones.
            place = next((n for n, each in enumerate(spec["env"]) if "valueFrom" not in each), len(spec["env"]))
            value = {f"{self.source}KeyRef": {"name": self.name, "key": self.key}}
            spec["env"].insert(place, {"name": name, "valueFrom": value})
        elif (entry := {f"{self.source}Ref": {"name": self.name}}) not in spec["envFrom"]:
            spec["envFrom"].append(entry)


class Secret(_Keys):
    kind, source, name_field = "Secret", "secret", "secretName"


class ConfigMap(_Keys):
    kind, source, name_field = "ConfigMap", "configMap", "name"


Attachment = Volume | Scratch | Secret | ConfigMap


def attachments_of(spec: Mapping[str, Any]) -> list[Attachment]:
    """What a well-typed spec has attached. An entry that says more than an attachment can is left out."""
    return [attachment for attachment, _, _ in _recognised(spec)]


def with_attachments(spec: Mapping[str, Any], wanted: Sequence[Attachment]) -> dict[str, Any]:
    """The spec with these attachments in place of its own. Those that stay, and all other entries, are not touched."""
    lists = {name: deepcopy(spec.get(name) or []) for name in LISTS}
    missing = list(wanted)
    unmounted = set()
    for attachment, name, entry in list(_recognised(lists)):
        if attachment in missing:
            missing.remove(attachment)
            continue
        lists[name].remove(entry)
        if name == "volumeMounts":
            unmounted.add(entry["name"])
    unmounted -= {mount.get("name") for mount in lists["volumeMounts"]}
    lists["volumes"] = [volume for volume in lists["volumes"] if volume.get("name") not in unmounted]
    for attachment in missing:
        attachment.add_to(lists)
    return {name: value for name, value in {**spec, **lists}.items() if name not in LISTS or value}


def _recognised(spec: Mapping[str, Any]) -> Iterator[tuple[Attachment, str, Entry]]:
    """Each attachment, with the list and the entry that stand for it."""
    volumes = {volume.get("name"): volume for volume in spec.get("volumes") or () if volume.get("name")}
    for name in ("volumeMounts", "env", "envFrom"):
        for entry in spec.get(name) or ():
            try:
                found = _mounted(entry, volumes) if name == "volumeMounts" else _in_variables(entry)
            except ValueError:
                continue  # the API server will say what is wrong with it
            if found:
                yield found, name, entry


def _mounted(mount: Entry, volumes: Mapping[str, Entry]) -> Attachment | None:
    volume = volumes.get(mount.get("name", ""), {})
    if len(volume) != 2 or mount.keys() - {"name", "mountPath", "subPath", "readOnly"}:
        return None
    path, below, read_only = mount.get("mountPath", ""), mount.get("subPath", ""), mount.get("readOnly", False)
    if (claim := volume.get("persistentVolumeClaim")) and claim.keys() <= {"claimName", "readOnly"}:
        source = "/".join(filter(None, [claim.get("claimName") or "?", below]))
        return Volume(source, path, read_only or claim.get("readOnly", False))
    if (empty := volume.get("emptyDir")) is not None and empty.keys() <= {"sizeLimit"} and not (below or read_only):
        return Scratch(path, str(empty.get("sizeLimit") or ""))
    for kind in (Secret, ConfigMap):
        keys = volume.get(kind.source) or {}
        if keys == {kind.name_field: keys.get(kind.name_field), **_only(below)} and path.startswith("/"):
            return kind(keys[kind.name_field], below, path)
    return None


def _in_variables(entry: Entry) -> Attachment | None:
    for kind in (Secret, ConfigMap):
        if (every := entry.get(f"{kind.source}Ref")) and len(entry) == 1 and every.keys() == {"name"}:
            return kind(every["name"])
        one = (entry.get("valueFrom") or {}).get(f"{kind.source}KeyRef") or {}
        if entry.keys() == {"name", "valueFrom"} and one.keys() == {"name", "key"} and one["key"]:
            variable = "" if entry["name"] == one["key"] else entry["name"]
            return None if variable.startswith("/") else kind(one["name"], one["key"], variable)
    return None


def _add_volume(spec: Entry, stem: str, source: Entry) -> Entry:
    stem = stem.replace(".", "-")[:58].rstrip("-")
    taken = {volume.get("name") for volume in spec["volumes"]}
    name = next(each for n in count(1) if (each := f"{stem}-{n}" if n > 1 else stem) not in taken)
    spec["volumes"].append(volume := {"name": name, **source})
    return volume


def _add_mount(spec: Entry, volume: Entry, path: str, **options: str | bool) -> None:
    if any(posixpath.normpath(each.get("mountPath", "")) == posixpath.normpath(path) for each in spec["volumeMounts"]):
        raise ValueError(f"two things are mounted at {path}")
    spec["volumeMounts"].append({"name": volume["name"], "mountPath": path} | _given(**options))


def _only(key: str) -> Entry:
    return {"items": [{"key": key, "path": key}]} if key else {}


def _given(**fields: Any) -> Entry:
    return {name: value for name, value in fields.items() if value}


def _check_name(name: str, kind: str) -> None:
    if not name:
        raise ValueError(f"the {kind}'s name is missing")
    if not names.is_object_name(name):
        raise ValueError(f"{name!r} is not a {kind}'s name, which has only lower-case letters, digits, '-' and '.'")


def _check_path(path: str, what: str) -> None:
    if not path:
        raise ValueError(f"say where to mount {what}, such as /data")
    if not path.startswith("/") or ":" in path:
        raise ValueError(f"{path!r} is not a path that starts with / and has no ':'")
    if not posixpath.normpath(path).strip("/"):
        raise ValueError(f"{what} cannot be mounted over the whole image, at /")
