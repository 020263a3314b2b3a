"""Pools of child processes, for native code that may crash, hang, or hold Python's lock."""

import gc
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from queue import LifoQueue
from threading import Timer
from typing import TypeVar

Answer = TypeVar("Answer")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ChildDied(RuntimeError):
    """It crashed, or was killed for hanging. The pool has a fresh one."""


class _Child:
    def __init__(self, module: str) -> None:
        self.connection, theirs = Pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        theirs.close()
        self.ready = False

    def await_ready(self) -> None:
        """A child that cannot start is a broken install, and must not be blamed on a recording."""
        try:
            self.ready = self.ready or bool(self.connection.recv_bytes())
        except EOFError as error:
            raise RuntimeError("A child process did not start; see its error above.") from error

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


class Children:
    """Each runs `module`, which calls `serve`. They end with this process."""

    def __init__(self, module: str, count: int, *, timeout_s: float = 120) -> None:
        self._module, self._timeout_s = module, timeout_s
        self._idle: LifoQueue[_Child] = LifoQueue()
        for _ in range(count):
            self._idle.put(_Child(module))

    def ask(self, request: bytes, read: Callable[[Connection], Answer]) -> Answer:
        """Waits for an idle child, and has `read` take its answer. Call this from as many threads as you like."""
        # The child may have been killed for reasons of its own, so a fresh one has the last word.
        with suppress(ChildDied):
            return self._attempt(request, read)
        return self._attempt(request, read)

    def _attempt(self, request: bytes, read: Callable[[Connection], Answer]) -> Answer:
        child = self._idle.get()
        # Killing a child that hangs ends whichever call is waiting on it.
        watchdog = Timer(self._timeout_s, child.process.kill)
        try:
            child.await_ready()
            watchdog.start()
            child.connection.send_bytes(request)
            return read(child.connection)
        except BaseException as error:
            child.stop()
            child = _Child(self._module)
            # The child died, perhaps in mid-message. Anything else, such as a full disk, is not the request's fault.
            if isinstance(error, EOFError | ConnectionError) or (type(error) is OSError and error.errno is None):
                raise ChildDied(f"A child that ran {self._module} died.") from error
            raise
        finally:
            watchdog.cancel()
            self._idle.put(child)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().stop()


def serve(answer: Callable[[bytes, Connection], None]) -> None:
    """In a child: answer each request, until the parent goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = Connection(int(sys.argv[1]))
    gc.freeze()
    with suppress(EOFError, ConnectionError):
        parent.send_bytes(b"ready")
        while True:
            answer(parent.recv_bytes(), parent)
            # PyAV's filters hold their buffers in reference cycles.
            gc.collect()
