"""gpuctl as a process, for the tests in the lab and those on real nodes."""

import fcntl
import os
import random
import signal
import struct
import termios
from contextlib import suppress

from tests.support.laptop import GPUCTL, started
from tests.support.waiting import until

NOISE = random.Random(0).randbytes(1_000_000)  # several windows
WAYS = ("console", "kubeconfig")


def variables_for(way, console, home):
    """What leads gpuctl one way or the other."""
    nothing_stored = {"HOME": str(home), "XDG_CONFIG_HOME": str(home), "KUBECONFIG": str(home / "none")}
    if way == "kubeconfig":
        return nothing_stored | {"KUBECONFIG": console.ready["kubeconfig"]}
    return nothing_stored | {"GPUCLOUD_URL": console.url, "GPUCLOUD_TOKEN": console.token}


def local_port(forward):
    """From the next line that a port-forward prints."""
    return int(forward.stdout.readline().split()[2].partition(":")[2])


def check_terminal(name, way, patience):
    """A shell gets our terminal's size and its changes, and Ctrl-C. Our terminal is raw only meanwhile."""
    master, slave = os.openpty()
    os.set_blocking(master, False)
    cooked, screen = termios.tcgetattr(slave), bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            screen.extend(os.read(master, 65536))
        return text in screen

    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", 31, 101, 0, 0))
    with started([*GPUCTL, "exec", name], way, stdin=slave, stdout=slave, stderr=slave) as shell:
        until(lambda: termios.tcgetattr(slave) != cooked, patience)
        os.write(master, b"""exec sh -c 'trap "echo interrupted $((6 * 7)); read n; exit \\$n" INT; """)
        os.write(master, b"while :; do stty size; sleep 0.1; done'\r")
        until(lambda: shows(b"31 101"), patience)
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
        shell.send_signal(signal.SIGWINCH)
        until(lambda: shows(b"40 120"), patience)
        os.write(master, b"\x03")
        until(lambda: shows(b"interrupted 42"), patience)
        os.write(master, b"3\r")
        until(lambda: shows(b"") and shell.poll() is not None, patience)
        assert (shell.returncode, termios.tcgetattr(slave)) == (3, cooked)
    os.close(master)
    os.close(slave)
