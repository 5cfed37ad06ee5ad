"""What `gpuctl run --code` sends when it is run again after a change of one line, for directories of several shapes.

gpuctl reaches `gpucloud up` through a proxy that counts every byte of every connection, in both directions, from the
upload to the job's end. Each directory is run whole, and then once after each change. The time to bundle is that of
listing, cutting and hashing, with the files in the page cache.
"""

import argparse
import random
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from controllers.code.bundle import Bundle
from controllers.code.upload import chunks_of
from tests.benchmarks.targets import Targets
from tests.support.proxy import LOOPBACK, Proxy
from tests.support.running import Console, environment

GPUCTL = (sys.executable, "-c", "import sys; from controllers.cli.main import main; sys.exit(main())")
MB = 10**6
LINE = b"learning_rate = 3e-4  # one more line\n"


def lines(draw, size):
    """Text with as little variety as a log or a table has."""
    text = bytearray()
    while len(text) < size:
        text += b"step %d, loss %.4f, accuracy %.2f\n" % (draw.randrange(10**6), draw.random(), draw.random())
    return bytes(text)


def many_small_files(root, size, draw):
    paths = [root / f"package{number // 100}/module{number}.py" for number in range(size // 5000)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(lines(draw, draw.randrange(10_000)))
    return paths


def a_few_large_files(root, size, draw):
    for number in range(4):
        (root / f"weights{number}.pt").write_bytes(draw.randbytes(size // 4))
    (root / "train.py").write_bytes(lines(draw, 5000))
    return [root / "train.py"]


def one_text_file(root, size, draw):
    (root / "data.csv").write_bytes(lines(draw, size))
    return [root / "data.csv"]


def one_line_repeated(root, size, draw):
    line = lines(draw, 1000).replace(b"\n", b" ") + b"\n"
    (root / "data.txt").write_bytes(line * (size // len(line)))
    return [root / "data.txt"]


def installed_packages(root, size, _draw):
    """Real sources and libraries: this Python's own packages, in the order of their names."""
    packages, copied = Path(sysconfig.get_path("purelib")), []
    for source in sorted(packages.rglob("*")):
        if source.is_file() and source.suffix != ".pyc" and source.stat().st_size <= size:
            copied.append(root / source.relative_to(packages))
            copied[-1].parent.mkdir(parents=True, exist_ok=True)
            size -= Path(shutil.copyfile(source, copied[-1])).stat().st_size
    return [each for each in copied if each.suffix == ".py" and each.stat().st_size]


def insert_at_the_top(path, _draw):
    path.write_bytes(LINE + path.read_bytes())


def replace_a_line(path, draw):
    text = path.read_bytes().splitlines(keepends=True) or [b""]
    text[draw.randrange(len(text))] = LINE
    path.write_bytes(b"".join(text))


def add_a_file(path, _draw):
    path.with_name(f"a-new-{path.name}").write_bytes(LINE)


SHAPES = (many_small_files, a_few_large_files, one_text_file, one_line_repeated, installed_packages)
CHANGES = (insert_at_the_top, replace_a_line, add_a_file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    targets, draw, numbers = Targets(), random.Random(args.seed), count()
    with (
        tempfile.TemporaryDirectory() as directory,
        Console(Path(directory) / "state", "--fleet", "1x1") as console,
        Proxy(urlsplit(console.url).port) as proxy,
    ):
        env = environment(url=f"http://{LOOPBACK}:{proxy.port}", token=console.token)

        def run(root):
            before = proxy.relayed
            flags = ("--code", root, "--image", "any", "--gpus", "0")
            argv = [*GPUCTL, "run", f"try-{next(numbers)}", *flags, "--", "true"]
            done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
            if done.returncode:
                raise SystemExit(done.stderr)
            return proxy.relayed - before

        for shape in SHAPES:
            (root := Path(directory) / "code").mkdir()
            editable = shape(root, args.megabytes * MB, draw)
            size = sum(each.stat().st_size for each in root.rglob("*") if each.is_file())
            began, used = time.monotonic(), time.process_time()
            chunks = chunks_of(bundle := Bundle(root))
            took = f"{time.monotonic() - began:.1f} s, {time.process_time() - used:.1f} s of CPU"
            print(f"== {shape.__name__}: {size / MB:.0f} MB, {bundle.files:,} files, {len(chunks)} chunks")
            print(f"bundling: {took}")
            print(f"the first run: {100 * run(root) / size:.4g}%", flush=True)
            for change in CHANGES:
                change(draw.choice(editable), draw)
                targets.at_most(change.__name__, 100 * run(root) / size, 5, "%")
            shutil.rmtree(root)
    return targets.exit_code


if __name__ == "__main__":
    sys.exit(main())
