"""Runs cells, one after another, in one namespace."""

from __future__ import annotations

import ast
import contextlib
import json
import linecache
import os
import signal
import site
import sys
import traceback
import types
from collections.abc import Iterator
from typing import Any

from hutch_link import Link, Settings

CELL_PREFIX = "<cell "
KERNEL_FOLDER = os.path.dirname(__file__)


def evaluate(code: str, name: str, namespace: dict[str, Any]) -> object:
    """Runs the code, and returns the value of its last statement if that is an expression."""
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    tree = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    last = tree.body[-1] if tree.body else None
    # As in a notebook, a semicolon keeps the value from being shown.
    if not isinstance(last, ast.Expr) or code.rstrip().endswith(";"):
        exec(compile(tree, name, "exec", dont_inherit=True), namespace)
        return None
    del tree.body[-1]
    exec(compile(tree, name, "exec", dont_inherit=True), namespace)
    return eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), namespace)


def describe_value(value: object) -> dict[str, object]:
    text = repr(value)
    # E2B's clients expect a string without its quotes.
    if type(value) is str:
        text = text[1:-1]
    return {"type": "result", "text": text, "is_main_result": True}


def describe_error(error: BaseException) -> dict[str, object]:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if os.path.dirname(frame.filename) != KERNEL_FOLDER
    ]
    try:
        value = str(error)
    except Exception:
        value = "(it cannot be printed)"
    return {
        "type": "error",
        "name": type(error).__name__,
        "value": value,
        "traceback": "".join(report.format()),
    }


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


class Kernel:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.pid = os.getpid()
        self.count = 0
        self.interruptible = False
        # A real module, so that pickle and multiprocessing find what cells define.
        self.own_main = sys.modules["__main__"]
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")

    def on_interrupt(self, number: int, frame: object) -> None:
        if self.interruptible:
            raise KeyboardInterrupt

    def emit(self, event: dict[str, object]) -> None:
        line = json.dumps(event, ensure_ascii=False) + "\n"
        self.link.send(b"E", line.encode(errors="replace"))

    def outcome(self, code: str) -> dict[str, object] | None:
        try:
            try:
                self.interruptible = True
                value = evaluate(code, f"{CELL_PREFIX}{self.count}>", vars(self.main))
                if value is None:
                    return None
                vars(self.main)["_"] = value
                return describe_value(value)
            finally:
                self.interruptible = False
        except BaseException as error:
            if os.getpid() != self.pid:
                raise
            return describe_error(error)

    def run(self, request: dict[str, Any]) -> None:
        self.count += 1
        # A folder that was missing is remembered as such, though it may have been made since.
        if sys.path_importer_cache.get(site.getusersitepackages(), True) is None:
            del sys.path_importer_cache[site.getusersitepackages()]
        self.emit({"type": "number_of_executions", "execution_count": self.count})
        with variables(request["env"] or {}):
            event = self.outcome(request["code"])
        signal.signal(signal.SIGINT, self.on_interrupt)
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        # A child that the cell forked must not go on as a second kernel.
        if os.getpid() != self.pid:
            os._exit(0)
        if event:
            self.emit(event)
        self.link.send(b"D")


def open_output(fd: int, source: int) -> Any:
    os.dup2(source, fd)
    os.close(source)
    # By lines, so that what one print() writes arrives as one event.
    return open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def add_user_site() -> None:
    """Python adds it only if it exists at start, but a cell may install the first package."""
    folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and folder not in sys.path:
        system = [at for at, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), folder)


def serve(link: Link, settings: Settings) -> None:
    sys.stdout = open_output(1, settings.stdout)
    sys.stderr = open_output(2, settings.stderr)
    sys.argv = [""]
    sys.path.insert(0, "")
    add_user_site()
    kernel = Kernel(link)
    signal.signal(signal.SIGINT, kernel.on_interrupt)
    link.send(b"H")
    while True:
        kernel.run(json.loads(link.receive()))
