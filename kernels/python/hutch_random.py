"""Keeps forks of the warm process, and copies of a sandbox, from drawing the same numbers."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

unseeded: dict[int, Any] = {}


@contextlib.contextmanager
def noting_generators() -> Iterator[None]:
    """Finds those that modules make for themselves, and do not give a seed."""
    import random

    kind: Any = random.Random
    seed = kind.seed

    def note(generator: random.Random, a: object = None, version: int = 2) -> None:
        seed(generator, a, version)
        unseeded.pop(id(generator), None)
        if a is None and kind.seed is note:
            unseeded[id(generator)] = generator

    kind.seed = note
    yield
    kind.seed = seed


def seed_numpy(module: Any) -> None:
    module.seed(memoryview(os.urandom(32)).cast("I").tolist())


def seed_openssl(module: Any) -> None:
    """It notices a fork by its pid, which in another sandbox can be the same."""
    module.RAND_add(os.urandom(48), 48)


def seed_multiprocessing(module: Any) -> None:
    module.current_process().authkey = os.urandom(32)


SEEDERS: dict[str, Callable[[Any], object]] = {
    "random": lambda module: module.seed(),
    "numpy.random": seed_numpy,
    "_ssl": seed_openssl,
    "tempfile": lambda module: vars(module).update(_name_sequence=None),
    "multiprocessing.process": seed_multiprocessing,
}


def reseed() -> None:
    """Even what a cell has seeded, as os.fork() does. A generator in a variable is left alone."""
    for generator in list(unseeded.values()):
        generator.seed()
    for name, seed in SEEDERS.items():
        if name in sys.modules:
            # A file of the user's may have the module's name.
            with contextlib.suppress(AttributeError, TypeError):
                seed(sys.modules[name])
