"""Child processes that end with their parent."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from voicetrend_shared.errors import Unavailable

LOOPBACK = "127.0.0.1"
_STOP_TIMEOUT_S = 15
_PR_SET_PDEATHSIG = 1


class Child:
    """Each has its own process group, so Ctrl-C reaches only the parent, which stops them in order.

    On Linux a child is also told to stop if its parent is killed. Start children from the main thread.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        log: Path | None = None,
    ) -> None:
        self.name, self._command, self._env, self._cwd, self._log = name, command, env, cwd, log
        self.start()

    def start(self) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        output = self._log.open("ab") if self._log else None
        self.process = subprocess.Popen(
            self._command,
            env=self._env,
            cwd=self._cwd,
            stdin=subprocess.DEVNULL,
            stdout=output or sys.__stderr__,
            stderr=output,
            start_new_session=True,
            preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)) if prctl else None,
        )
        self.started = time.monotonic()
        if output:
            output.close()

    def check_running(self) -> None:
        if self.process.poll() is not None:
            where = f"in {self._log}" if self._log else "above"
            raise Unavailable(f"The {self.name} stopped with status {self.process.returncode}. The cause is {where}.")

    def stop(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_TIMEOUT_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def wait_until(ready: Callable[[], bool], children: Sequence[Child], *, timeout_s: float = 180) -> None:
    deadline = time.monotonic() + timeout_s
    while not ready():
        for child in children:
            child.check_running()
        if time.monotonic() > deadline:
            raise Unavailable(f"Not ready after {timeout_s:g} s: {', '.join(child.name for child in children)}.")
        time.sleep(0.1)


def free_port(wanted: int = 0, host: str = LOOPBACK) -> int | None:
    """`wanted` if it is free, any free port for 0, and otherwise None."""
    try:
        with socket.create_server((host, wanted), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        return None


@contextmanager
def claimed_port(wanted: int) -> Iterator[int]:
    """`wanted`, or else any free port, which no other caller gets while the block lasts.

    A server leaves its TCP port free while it starts and restarts. The claim is the UDP port of the same number.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        while True:
            with suppress(OSError):
                if port := free_port(wanted):
                    claim.bind((LOOPBACK, port))
                    break
            wanted = 0
        yield port
