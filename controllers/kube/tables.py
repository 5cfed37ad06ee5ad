"""Reads objects as the table that `kubectl get` prints. The API server then sends no more of each than its metadata."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from controllers.kube.client import Client, Query
from controllers.kube.decoding import decode_object
from controllers.kube.objects import KubeObject, KubeStruct

_AS_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"


class TableRow(NamedTuple):
    object: KubeObject
    cells: Mapping[str, Any]  # by the name of the column


class _Column(KubeStruct, frozen=True):
    name: str = ""


class _Row(KubeStruct, frozen=True):
    cells: tuple[Any, ...] = ()
    object: KubeObject = KubeObject()


class _Table(KubeObject, frozen=True):
    column_definitions: tuple[_Column, ...] = ()
    rows: tuple[_Row, ...] | None = None


def read_table(client: Client, path: str, query: Query | None = None) -> list[TableRow]:
    """One page of the collection at this path, or the one object there."""
    table = decode_object(client.read(path, query, _AS_TABLE), _Table)
    columns = [column.name for column in table.column_definitions]
    return [TableRow(row.object, dict(zip(columns, row.cells, strict=False))) for row in table.rows or ()]
