"""What an object keeps alive, and in which attribute of which of our classes."""

import gc
import re
import sys
from collections import deque
from dataclasses import is_dataclass
from functools import partial
from types import CellType, FunctionType, MethodType

OURS = ("controllers.", "dashboard.")
FOLLOWED = (list, tuple, set, frozenset, deque, partial, MethodType, CellType)


def reachable(*roots):
    """Yields each object with its keeper, such as `WorkQueue._timers`. Structs and dataclasses count as values.

    It follows our objects, containers and callbacks, and no library's. Other threads may run meanwhile.
    """
    seen, todo = {}, deque((root, "") for root in roots)
    while todo:
        found, keeper = todo.popleft()
        if id(found) in seen and not isinstance(found, str):  # several may keep the same name
            continue
        seen[id(found)] = found
        yield found, keeper
        kind = type(found)
        ours = kind.__module__.startswith(OURS)
        if kind is FunctionType:
            todo.extend((cell, keeper) for cell in found.__closure__ or ())
        elif isinstance(found, dict):  # the collector does not list keys that are strings
            todo.extend((each, keeper) for pair in dict.copy(found).items() for each in pair)
        elif ours and hasattr(found, "__dict__") and not is_dataclass(found):
            todo.extend((value, f"{kind.__name__}.{name}") for name, value in vars(found).copy().items())
        elif ours or isinstance(found, FOLLOWED):
            todo.extend((each, keeper) for each in gc.get_referents(found) if not isinstance(each, type))


def keepers_of(pattern, *roots):
    """The attributes that keep a string, or an encoded row, in which this regular expression is found."""
    search = {str: re.compile(pattern).search, bytes: re.compile(pattern.encode()).search}
    return {keeper for found, keeper in reachable(*roots) if type(found) in search and search[type(found)](found)}


def bytes_of(root):
    return sum(map(sys.getsizeof, {id(found): found for found, _ in reachable(root)}.values()))
