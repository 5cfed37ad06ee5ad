"""Reads node files for replay and the lab. They are Alibaba's openb node list, with a domain and labels if wanted."""

import re
from pathlib import Path
from typing import NamedTuple

from controllers.api import names
from controllers.util.tabular import CsvRow, TableError, read_table

MAX_GPUS = 64
_NUMBERS = ("cpu_milli", "memory_mib", "gpu")
_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"


class ListedNode(NamedTuple):
    name: str
    gpus: int
    model: str
    cpu_milli: int
    memory_mib: int
    domain: str
    labels: tuple[tuple[str, str], ...] = ()  # that jobs select


def read_nodes(path: Path) -> list[ListedNode]:
    nodes: dict[str, ListedNode] = {}
    for row in read_table(path, ("sn", *_NUMBERS), whole=_NUMBERS):
        name = row.name("sn").lower()
        if not names.is_object_name(name) or len(name) > 63:
            raise row.error("sn", f"{name!r} is not a node name (at most 63 letters, digits, '-' and '.')")
        if name in nodes:
            raise row.error("sn", f"{name} is listed twice")
        cpu, memory, gpus = map(row.whole_number, _NUMBERS)
        if gpus > MAX_GPUS:
            raise row.error("gpu", f"a node has at most {MAX_GPUS} GPUs")
        model, domain = _label(row, "model"), _label(row, "domain")
        nodes[name] = ListedNode(name, gpus, model, cpu, memory, domain, read_labels(row, "labels"))
    if not nodes:
        raise TableError(f"{path} lists no node")
    return list(nodes.values())


def read_labels(row: CsvRow, column: str) -> tuple[tuple[str, str], ...]:
    """Pairs such as `pool=training`, with spaces or commas between them."""
    labels = {}
    for pair in re.sub(r"\s*=\s*(?![^\s,]*=)", "=", row.text(column)).replace(",", " ").split():
        key, _, value = pair.partition("=")
        if not re.fullmatch(r"[-\w./]+=[-\w.]*", pair, re.ASCII):
            raise row.error(column, f"{pair!r} is not a label and its value, such as pool=training")
        labels[key] = value
    return tuple(sorted(labels.items()))


def _label(row: CsvRow, column: str) -> str:
    # GPU Feature Discovery writes a model's spaces as dashes too.
    value = "-".join(row.text(column).split())
    if value and not re.fullmatch(_LABEL_VALUE, value, re.ASCII):
        raise row.error(column, f"{value!r} cannot be a label (at most 63 letters, digits, '-', '_' and '.')")
    return value
