"""Adapts libraries to a notebook, each as it is imported, so that an unused one costs nothing."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.machinery
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

KERNEL_FOLDER = os.path.dirname(__file__)
BACKEND = "module://hutch_figures"
LATE_MODULES = ("hutch_figures", "hutch_ipython")  # imported once our folder has left sys.path


def display(value: object) -> None:
    """By whichever shell is in use."""
    vars(builtins)["display"](value)


def adapt_matplotlib(matplotlib: Any) -> None:
    if not os.environ.get("MPLBACKEND"):
        matplotlib.rcParams["backend"] = BACKEND


def adapt_pandas(pandas: Any) -> None:
    # It would take us for a terminal of 80 columns.
    pandas.set_option("display.max_columns", 20)


def adapt_pillow(module: Any) -> None:
    save = module.Image.save

    @functools.wraps(save)
    def save_and_display(image: Any, fp: object, *args: object, **options: object) -> None:
        save(image, fp, *args, **options)
        if isinstance(fp, (str, os.PathLike)):
            display(image)

    module.Image.save = save_and_display
    module.Image.show = lambda image, *args, **options: display(image)


ADAPTERS: dict[str, Callable[[Any], None]] = {
    "matplotlib": adapt_matplotlib,
    "pandas": adapt_pandas,
    "PIL.Image": adapt_pillow,
}


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> Any:
        if name in LATE_MODULES:
            return importlib.machinery.PathFinder.find_spec(name, [KERNEL_FOLDER])
        if name not in ADAPTERS:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = AdaptingLoader(name, spec.loader.path)
        return spec


class AdaptingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        __tracebackhide__ = True
        super().exec_module(module)
        # A file of the user's may have the library's name.
        with contextlib.suppress(AttributeError):
            ADAPTERS[self.name](module)


def install_hooks() -> None:
    sys.meta_path.insert(0, Finder)


def show_figures() -> None:
    """As in a notebook, those that are open when a cell ends."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and "hutch_figures" in sys.modules and pyplot.get_backend() == BACKEND:
        pyplot.show()
