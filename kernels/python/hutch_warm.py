"""The warm process: imports once, then forks a kernel for each context that wants one.

It never sees a client's code or data. All it is sent is a socket for each fork. Beside a
template's sandboxes, the fork reads from that how to enter its own. Inside a sandbox, whose memory
is then copied, that is the kernel's socket.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import os
import signal
import site
import socket
import sys
from collections.abc import Iterator
from typing import Any

import hutch_link
from hutch_cells import Kernel
from hutch_libraries import KERNEL_FOLDER
from hutch_link import Link, Settings
from hutch_random import noting_generators, reseed

# Code that is run once here is already loaded and specialised in every fork.
REHEARSALS = {
    "builtins": ["1 + 1", "{'a': [1.5]}", "def f(x):\n    return 1 / x\nf(0)"],
    "pandas": [
        "import numpy, pandas\n"
        "frame = pandas.DataFrame({'a': numpy.arange(8.0), 'b': list('abcdabcd')})\n"
        "frame.a.std()",
        "frame.groupby('b').a.mean()",
        "frame.describe()",
    ],
}
JOIN_WITHIN_S = 20
JOIN_LIBRARY = os.path.join(KERNEL_FOLDER, "..", "..", "libhutch-join.so")
# Variables that the loader, libc, Python or a preloaded library reads only as it starts.
START_UP_PREFIXES = (
    *("PYTHON", "LD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "TZ", "HOME", "OPENSSL_"),
    *("OMP_", "OPENBLAS_", "GOTO_", "MKL_", "NUMEXPR_", "NPY_", "NUMPY_", "PANDAS_"),
    "MPL",
)
# BLAS starts threads on import, and a process that has any cannot enter a user namespace.
THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


def preload(kernel: Kernel, modules: list[str]) -> None:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    # numpy 2 loads its generators only when they are first used.
    for name in modules + ["numpy.random"] * ("numpy" in modules):
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    for module, cells in REHEARSALS.items():
        for code in cells if module in sys.modules else []:
            with contextlib.suppress(Exception):
                kernel.shell.execute(code)
    kernel.shell.start_afresh()
    reseed()  # the first time is what costs
    for name in THREAD_VARIABLES:
        os.environ.pop(name, None)


def start_up_variables(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(START_UP_PREFIXES)}


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def changed_at(folder: str) -> int:
    """In an overlay, this moves on with the first change to anything beneath the folder."""
    try:
        return os.stat(folder).st_ctime_ns
    except OSError:
        return 0


class Snapshot:
    """What a fork must check before it may stand in for a cold start."""

    def __init__(self, modules: list[str]) -> None:
        # Looking costs each fork a millisecond, and these two map none.
        self.may_share_memory = not {"numpy", "pandas"}.issuperset(modules)
        self.variables = start_up_variables(dict(os.environ))
        self.user_site = site.getusersitepackages()
        self.packages = {name.partition(".")[0] for name in sys.modules}
        self.packages |= {"usercustomize", "IPython"}  # a start looks for these
        # These are found first, whatever there is: /sys, for one.
        self.packages -= set(sys.builtin_module_names)
        self.libraries = {
            folder: changed_at(folder) for folder in sys.path if folder != self.user_site
        }

    def shadows(self, name: str) -> bool:
        stem, _, kind = name.partition(".")
        return stem in self.packages and (kind in ("", "py") or kind.endswith("so"))

    def fits(self, settings: Settings) -> bool:
        installed = names_in(self.user_site)
        return (
            (settings.uid, settings.gid) == (os.getuid(), os.getgid())
            and (not settings.groups or set(settings.groups) == set(os.getgroups()))
            and start_up_variables(settings.env) == self.variables
            and all(changed_at(folder) == then for folder, then in self.libraries.items())
            and not any(name.endswith(".pth") for name in installed)
            and not any(self.shadows(name) for name in installed + names_in(settings.cwd))
        )


def settle(settings: Settings) -> None:
    os.setsid()
    os.chdir(settings.cwd)
    os.environ.clear()
    os.environ.update(settings.env)
    for fd, source in (1, settings.stdout), (2, settings.stderr):
        os.dup2(source, fd)
        os.close(source)
    if "tempfile" in sys.modules:
        vars(sys.modules["tempfile"]).update(tempdir=None)
    reseed()


def join_sandbox(library: Any, python: Any, ticket: int, snapshot: Snapshot) -> None:
    """It does little before its second fork, since each page that it writes is copied twice."""
    # Until it has forked it is outside the pid namespace, and would outlive the sandbox.
    signal.alarm(JOIN_WITHIN_S)
    if library.hutch_join(ticket) != 0:
        os._exit(1)
    python.PyOS_BeforeFork()
    library.hutch_become_orphan(snapshot.may_share_memory)
    python.PyOS_AfterFork_Child()


def take_socket(python: Any, kernel_fd: int) -> None:
    python.PyOS_BeforeFork()
    python.PyOS_AfterFork_Child()
    os.dup2(kernel_fd, hutch_link.FD)
    os.close(kernel_fd)


def become_kernel(kernel: Kernel, snapshot: Snapshot) -> Link:
    link = Link()
    settings = link.receive_settings()
    kernel.still_fits = functools.partial(snapshot.fits, settings)
    if not kernel.still_fits():
        os._exit(0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    settle(settings)
    return link


@contextlib.contextmanager
def in_huge_pages(library: Any, python: Any) -> Iterator[None]:
    """What is made meanwhile is cheap to fork."""
    import ctypes

    allocator = ctypes.c_void_p * 3  # a context, and the functions that allocate and free
    usual = allocator()
    python.PyObject_GetArenaAllocator(usual)
    place = ctypes.cast(library.hutch_place_arena, ctypes.c_void_p)
    python.PyObject_SetArenaAllocator(allocator(usual[0], place, usual[2]))
    yield
    python.PyObject_SetArenaAllocator(usual)
    library.hutch_use_huge_pages()


def serve_forks(modules: list[str], *, is_inside: bool) -> tuple[Kernel, Link]:
    """Returns only in a fork, which is then a process of a sandbox.

    A fork may exit at any point: the agent then starts a kernel cold.
    """
    import ctypes  # only here: a Python without it can still start cold

    library, libc, python = ctypes.PyDLL(JOIN_LIBRARY), ctypes.PyDLL(None), ctypes.pythonapi
    # Looked up now, or each fork would do it.
    _ = library.hutch_join, library.hutch_become_orphan, libc.fork
    _ = python.PyOS_BeforeFork, python.PyOS_AfterFork_Child
    library.hutch_fork_orphan.restype = ctypes.c_bool
    # A cache file would move its folder into the overlay's upper layer; see changed_at().
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    with in_huge_pages(library, python):
        with noting_generators():
            kernel = Kernel()
            preload(kernel, modules)
        snapshot = Snapshot(modules)
        # A collection in a fork would write to every object's page, and so copy it.
        gc.collect()
        gc.freeze()
    sys.dont_write_bytecode = writes_none
    requests = socket.socket(fileno=hutch_link.FD)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    if is_inside:
        requests.send(b"H")
    while True:
        message, tickets = hutch_link.receive_with_fds(requests, 1, 1)
        if not message:
            os._exit(0)
        for ticket in tickets:
            # Python's own tidying after a fork is left to the last one.
            if (
                library.hutch_fork_orphan(snapshot.may_share_memory)
                if is_inside
                else not libc.fork()
            ):
                try:
                    os.close(requests.detach())
                    if is_inside:
                        take_socket(python, ticket)
                    else:
                        join_sandbox(library, python, ticket, snapshot)
                    return kernel, become_kernel(kernel, snapshot)
                except BaseException:
                    # Python's own way out could import a guest's file, outside its pid namespace.
                    os._exit(1)
            os.close(ticket)
