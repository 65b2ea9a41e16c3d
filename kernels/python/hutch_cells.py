"""Runs cells, one after another: by IPython if that is installed, and else by a plain shell."""

from __future__ import annotations

import _thread
import contextlib
import importlib.machinery
import io
import os
import signal
import site
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import hutch_libraries
import hutch_plain
import hutch_random
import hutch_results
from hutch_link import Link
from hutch_results import Event

UNBUFFERED = 2  # _IONBF


class Shell(Protocol):
    def execute(self, code: str) -> Event | None:
        """Returns the cell's error, if it had one."""

    def start_afresh(self) -> None:
        """Forgets every cell so far."""

    def enter_folder(self) -> None:
        """Takes the current folder to be where it began."""


@contextlib.contextmanager
def without_terminal() -> Iterator[None]:
    """IPython's line editor and completer are a third of its size. A cell may still import them."""
    name = "IPython.terminal.embed"
    stand_in: Any = types.ModuleType(name)
    stand_in.embed = lambda **options: importlib.import_module(name).embed(**options)
    missing: Any = None
    sys.modules.update({name: stand_in, "jedi": missing})
    try:
        yield
    finally:
        del sys.modules[name], sys.modules["jedi"]


def make_shell() -> Shell:
    try:
        with without_terminal():
            shell: Shell = importlib.import_module("hutch_ipython").make_shell()
    except Exception as error:
        if isinstance(error, ImportError) and error.name == "IPython":
            return hutch_plain.PlainShell()
        return hutch_plain.PlainShell(f"IPython is not used, since it failed to start: {error!r}")
    return shell


@contextlib.contextmanager
def variables(extra: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in extra}
    os.environ.update(extra)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Pipe(io.FileIO):
    """A write stops short at a signal or a pause, or if a subprocess has made it non-blocking."""

    def write(self, data: Any) -> int:
        __tracebackhide__ = True
        whole = rest = memoryview(data).cast("B") if not isinstance(data, bytes) else data
        while (written := super().write(rest)) != len(rest):
            if written is None:
                os.set_blocking(self.fileno(), True)
            rest = memoryview(rest)[written or 0 :]
        return len(whole)

    def close(self) -> None:
        """Later cells need it, also once a wrapper that a cell put around it has been dropped."""


def open_output(fd: int, *, by_lines: bool) -> Any:
    """The server puts the pieces of a line together, but cannot sort those of two processes."""
    raw = Pipe(fd, "w", closefd=False)
    return io.TextIOWrapper(
        io.BufferedWriter(raw) if by_lines else raw,
        encoding="utf-8",
        errors="backslashreplace",
        line_buffering=by_lines,
        write_through=not by_lines,
    )


def buffer_lines_in_child() -> None:
    if sys.stdout is sys.__stdout__:
        sys.stdout = open_output(1, by_lines=True)


def unbuffer_c_output() -> None:
    with contextlib.suppress(ImportError, OSError, ValueError, AttributeError):
        import ctypes

        libc = ctypes.CDLL(None)
        libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, UNBUFFERED, 0)


def add_user_site() -> None:
    """Python uses it only if it exists at start, but a cell may install the first package."""
    folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and folder not in sys.path:
        system = [at for at, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), folder)
    # Otherwise a missing folder would be remembered as such.
    sys.path_importer_cache[folder] = importlib.machinery.FileFinder(
        folder,
        (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
        (importlib.machinery.SourceFileLoader, importlib.machinery.SOURCE_SUFFIXES),
        (importlib.machinery.SourcelessFileLoader, importlib.machinery.BYTECODE_SUFFIXES),
    )


class Kernel:
    """All that can be done before a fork is done on construction."""

    def __init__(self) -> None:
        self.link: Link | None = None  # only while a cell runs
        self.sending = _thread.allocate_lock()
        self.pid = 0
        self.count = 0
        self.interruptible = False
        # A warm one may wait long for its first cell, while packages are installed.
        self.still_fits: Callable[[], bool] = lambda: True
        # A shell puts a module of its own there, so that pickle finds what cells define.
        self.own_main = sys.modules["__main__"]
        unbuffer_c_output()
        hutch_results.send = self.send
        hutch_libraries.install_hooks()
        self.shell = make_shell()

    def on_interrupt(self, number: int, frame: object) -> None:
        __tracebackhide__ = True
        # Not in the middle of a line. The agent will ask again.
        if self.interruptible and not self.sending.locked():
            raise KeyboardInterrupt

    def send(self, line: str) -> None:
        """Threads and forks that a cell has left behind may call this too."""
        if os.getpid() == self.pid:
            with self.sending:
                if self.link:
                    self.link.send(line)

    def outcome(self, code: str) -> Event | None:
        try:
            try:
                self.interruptible = True
                error = self.shell.execute(code)
                if os.getpid() == self.pid:
                    hutch_libraries.show_figures()
                return error
            finally:
                self.interruptible = False
        except BaseException as error:
            if os.getpid() != self.pid:
                raise
            return hutch_plain.describe_error(error)

    def run(self, link: Link, code: str, env: dict[str, str]) -> None:
        self.count += 1
        self.link = link
        hutch_results.emit({"type": "number_of_executions", "execution_count": self.count})
        with variables(env):
            error = self.outcome(code)
        signal.signal(signal.SIGINT, self.on_interrupt)
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        # A child that the cell forked must not go on as a second kernel.
        if os.getpid() != self.pid:
            os._exit(0)
        if error:
            hutch_results.emit(error)
        with self.sending:
            self.link = None
            link.send("D")

    def serve(self, link: Link) -> None:
        self.pid = os.getpid()
        for name, fd in ("stdout", 1), ("stderr", 2):
            setattr(sys, name, open_output(fd, by_lines=False))
            setattr(sys, f"__{name}__", getattr(sys, name))
        sys.argv = [""]
        sys.path.insert(0, "")
        add_user_site()
        self.shell.enter_folder()
        os.register_at_fork(after_in_child=buffer_lines_in_child)
        signal.signal(signal.SIGINT, self.on_interrupt)
        link.send("H")
        while True:
            code, env = link.receive_cell()
            if code is None:
                os.environ.update(env)
                hutch_random.reseed()
                link.send("D")
            elif self.count or self.still_fits():
                self.run(link, code, env)
            else:
                os._exit(0)  # the agent gives the cell to another
