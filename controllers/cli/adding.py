"""How a module adds its commands to gpuctl's parser."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

COMPLETE = "__complete"  # `gpuctl __complete WORD...` prints what the last word could become, one a line


@dataclass(frozen=True)
class AddCommand:
    """Call it with a command's function, whose name is the command's. A command that has verbs uses the fields."""

    commands: Any  # argparse's subparsers
    common: ArgumentParser  # the parent that has the flags of every command

    def __call__(self, command: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        name = command.__name__.strip("_").replace("_", "-")
        sub: ArgumentParser = self.commands.add_parser(name, help=summary, description=summary, parents=[self.common])
        sub.set_defaults(run=command)
        return sub
