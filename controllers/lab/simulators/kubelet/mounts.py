"""A stand-in for a container's mounts. A process has none of its own, so it is given local paths in place of theirs."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Mounts:
    """The emptyDir and Secret volumes of one container."""

    sources: dict[str, PurePosixPath] = field(default_factory=dict)  # by mount path: the volume's name and the subPath
    files: dict[PurePosixPath, bytes] = field(default_factory=dict)  # of Secrets, each under its volume's name

    def set_up(self, volumes: Path) -> None:
        """Make the volumes under a directory that the pod's containers share."""
        for path, content in self.files.items():
            (volumes / path).parent.mkdir(parents=True, exist_ok=True)
            (volumes / path).write_bytes(content)
        for source in self.sources.values():
            if not (volumes / source).exists():
                (volumes / source).mkdir(parents=True)

    def translate(self, text: str, volumes: Path) -> str:
        """The text with each path under a mount replaced. A path that the program itself holds is out of reach."""
        if not self.sources:
            return text
        paths = "|".join(map(re.escape, sorted(self.sources, key=len, reverse=True)))
        return re.sub(rf"(?<![\w./}})~-])({paths})(?![\w.-])", lambda path: str(volumes / self.sources[path[1]]), text)
