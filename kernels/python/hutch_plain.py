"""A shell for a Python that has no IPython, and the parts that both shells use."""

from __future__ import annotations

import ast
import builtins
import importlib
import linecache
import os
import re
import shlex
import sys
import traceback
import types
from collections.abc import Callable, Coroutine
from typing import Any

import hutch_results
from hutch_libraries import KERNEL_FOLDER
from hutch_results import Bundle, Event

CO_COROUTINE = 0x80
REPRESENTATIONS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}
event_loop: Any = None


class UsageError(Exception):
    pass


def run_async(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """In one loop for all cells, so that what one has opened the next can use."""
    __tracebackhide__ = True
    import asyncio

    global event_loop  # noqa: PLW0603
    if not event_loop or event_loop.is_closed():
        event_loop = asyncio.new_event_loop()
    asyncio.set_event_loop(event_loop)
    task = event_loop.create_task(coroutine)
    try:
        return event_loop.run_until_complete(task)
    finally:
        # After an interrupt, it must not go on within the next cell.
        if task.cancel():
            event_loop.run_until_complete(asyncio.wait([task]))


def run_command(command: str) -> int:
    """What it prints goes straight to the cell's own pipes."""
    import subprocess

    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    status = subprocess.call([shell, "-c", command], env={"PYTHONUNBUFFERED": "1", **os.environ})
    importlib.invalidate_caches()
    return status


def describe_error(error: BaseException) -> Event:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if os.path.dirname(frame.filename) != KERNEL_FOLDER
    ]
    return hutch_results.error_event(error, "".join(report.format()))


def represent(value: object, method: str, **options: object) -> Any:
    """As in IPython, a class does not speak for its instances, nor does a catch-all."""
    if not hasattr(type(value), method):
        return None
    try:
        content = getattr(value, method)(**options)
    except NotImplementedError:
        return None
    return content[0] if isinstance(content, tuple) else content


def bundle_of(value: object) -> Bundle:
    bundle = {"text/plain": repr(value)}
    bundle.update(represent(value, "_repr_mimebundle_", include=None, exclude=None) or {})
    for method, kind in REPRESENTATIONS.items():
        if kind not in bundle and (content := represent(value, method)) is not None:
            bundle[kind] = content
    hutch_results.enrich(bundle, value)
    return bundle


def display(*values: Any, raw: bool = False) -> None:
    for value in values:
        hutch_results.publish(value if raw else bundle_of(value))


def set_variable(line: str, body: str) -> None:
    name, value = re.split(r"\s*[=\s]\s*", line, maxsplit=1)
    os.environ[name] = value


def write_file(line: str, body: str) -> None:
    *options, path = shlex.split(line)
    with open(os.path.expanduser(path), "a" if options else "w", encoding="utf-8") as file:
        file.write(body)


MAGICS: dict[str, Callable[[str, str], object]] = {
    "!": lambda line, body: run_command(line),
    "%pip": lambda line, body: run_command(f"{shlex.quote(sys.executable)} -m pip {line}"),
    "%cd": lambda line, body: os.chdir(os.path.expanduser(line or "~")),
    "%env": set_variable,
    "%matplotlib": lambda line, body: None,  # figures are shown anyway
    "%%bash": lambda line, body: run_command(body),
    "%%sh": lambda line, body: run_command(body),
    "%%writefile": write_file,
}
MAGIC_LINE = re.compile(r"(\s*)(!|%%?\w+) *(.*)")


def run_magic(name: str, line: str, body: str = "") -> None:
    if name not in MAGICS:
        raise UsageError(f"{name} needs IPython: `pip install ipython`, and restart the context")
    MAGICS[name](line.strip(), body)


def unindent(code: str) -> str:
    """By as much as the first line is indented, as IPython does."""
    indent = re.match(r"(?:[ \t]*\r?\n)*([ \t]*)", code)
    return re.sub(f"(?m)^{indent[1]}", "", code) if indent and indent[1] else code


def parse(code: str, name: str) -> ast.Module:
    """A line is taken for a magic only where Python can make nothing of it."""
    first, _, body = code.lstrip().partition("\n")
    if first.startswith("%%") and (magic := MAGIC_LINE.match(first)):
        code = f"__magic__({magic[2]!r}, {magic[3]!r}, {body!r})"
    while True:
        try:
            tree = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except SyntaxError as error:
            lines, at = code.split("\n"), (error.lineno or 0) - 1
            if not 0 <= at < len(lines) or not (magic := MAGIC_LINE.match(lines[at])):
                raise
            lines[at] = f"{magic[1]}__magic__({magic[2]!r}, {magic[3]!r})"
            code = "\n".join(lines)
        else:
            assert isinstance(tree, ast.Module)
            return tree


class PlainShell:
    def __init__(self, complaint: str = "") -> None:
        self.complaint = complaint
        vars(builtins).update(display=display, __magic__=run_magic)
        self.start_afresh()

    def start_afresh(self) -> None:
        self.count = 0
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")

    def enter_folder(self) -> None:
        pass

    def evaluate(self, tree: ast.Module | ast.Expression, name: str) -> object:
        mode = "exec" if isinstance(tree, ast.Module) else "eval"
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, vars(self.main))
        return run_async(value) if code.co_flags & CO_COROUTINE else value

    def run(self, code: str) -> None:
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        tree = parse(code, name)
        last = tree.body[-1] if tree.body else None
        # As in a notebook, a semicolon keeps the value from being shown.
        if not isinstance(last, ast.Expr) or code.rstrip().endswith(";"):
            self.evaluate(tree, name)
            return
        del tree.body[-1]
        self.evaluate(tree, name)
        value = self.evaluate(ast.Expression(last.value), name)
        if value is not None:
            vars(self.main)["_"] = value
            hutch_results.publish(bundle_of(value), is_main=True)

    def execute(self, code: str) -> Event | None:
        self.count += 1
        if self.complaint and self.count == 1:
            print(self.complaint, file=sys.stderr)
        self.run(unindent(code))
        return None
