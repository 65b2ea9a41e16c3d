"""Work in a repository: a real build, and starting up in a large one."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

from bench.launch import Launcher

REPOSITORY = Path(__file__).resolve().parent.parent
SOURCES = ("CMakeLists.txt", "cmake", "kernels", "packaging", "profiles", "schema", "src")
BUILD = f"cmake -S . -B out >/dev/null && cmake --build out -j {os.cpu_count()} >/dev/null"
FOLDERS, FILES_IN_EACH = 1000, 100


class Projects:
    """Each is made when it is first needed."""

    def __init__(self, hutch: Launcher, folder: Path) -> None:
        self.hutch = hutch
        self.folder = folder

    def _commit(self, project: Path) -> Path:
        """With a tracked file to be hidden, which sorts last, so that the whole index is read."""
        (project / "z.key").write_text("key\n")
        (project / ".env").write_text("KEY=value\n")
        identity = "-c user.name=bench -c user.email=bench@example.test -c gc.auto=0"
        script = f"git init -q; git add . ':!.env'; git {identity} commit -qm all; sync"
        subprocess.run(["/bin/sh", "-ec", script], cwd=project, env=self.hutch.env, check=True)
        return project

    @functools.cached_property
    def own(self) -> Path:
        (project := self.folder / "own").mkdir()
        for name in SOURCES:
            copy = shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy
            copy(REPOSITORY / name, project / name)
        return self._commit(project)

    @functools.cached_property
    def empty(self) -> Path:
        (project := self.folder / "empty").mkdir()
        return self._commit(project)

    @functools.cached_property
    def large(self) -> Path:
        project = self.folder / "large"
        for number in range(FOLDERS):
            (folder := project / f"src/part-{number}").mkdir(parents=True)
            for name in range(FILES_IN_EACH):
                (folder / f"file-{name}.c").touch()
        return self._commit(project)

    def _time(self, project: Path, argv: list[str], *command: str) -> float:
        before = Path.cwd()
        os.chdir(project)
        try:
            return Launcher(argv, self.hutch.env).time_exit(*command)
        finally:
            os.chdir(before)

    def start(self, project: Path, *flags: str) -> float:
        return self._time(project, [*self.hutch.argv, *flags], "true")

    def build(self, *flags: str) -> float:
        """Configures and builds hutch from nothing. With no flags, that is outside a sandbox."""
        argv = [*self.hutch.argv, *flags] if flags else ["/usr/bin/env"]
        quietly = ["/bin/sh", "-c", 'exec "$@" 2>/dev/null', "sh"]
        seconds = self._time(self.own, [*quietly, *argv], "sh", "-c", BUILD)
        if "--review" in flags:
            self._time(self.own, [*quietly, self.hutch.argv[0], "discard"])
        else:
            shutil.rmtree(self.own / "out")
        os.sync()
        return seconds
