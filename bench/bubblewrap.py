"""Gives bubblewrap the namespaces and the view that a real `hutch run` sandbox turns out to have.

Where they cannot be alike, bubblewrap has less to do: no seccomp filter, no cgroups, and no mount
of hutch's own programs.
"""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path

from bench import survey
from bench.launch import BenchError, Launcher

PYTHON = "/usr/bin/python3"
NAMESPACE_FLAGS = [f"--unshare-{name}" for name in survey.NAMESPACES if name != "mnt"]
PROCESS_FLAGS = ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
HUTCH_ONLY = "/.hutch"
BUBBLEWRAP_ONLY = {"/dev/core", "/dev/console"}


@dataclasses.dataclass(frozen=True)
class View:
    entries: dict[str, list[str]]  # by path: the kind, and a link's target or a file's text
    scratch: list[str]
    env: dict[str, str]
    hostname: str
    namespaces: dict[str, str]

    @classmethod
    def inside(cls, launcher: Launcher) -> "View":
        program = Path(survey.__file__).read_text()
        view = cls(**json.loads(launcher.output(PYTHON, "-c", program)))
        for path in HUTCH_ONLY, *BUBBLEWRAP_ONLY:
            view.entries.pop(path, None)
        for name, identity in view.namespaces.items():
            if identity == os.readlink(f"/proc/self/ns/{name}"):
                raise BenchError(f"{launcher.argv[0]} did not create a {name} namespace")
        return view


def layout(view: View, inputs: list[int]) -> Iterator[list[str]]:
    """The options that build the view. Appends to `inputs` the descriptors that they name."""
    for path, (kind, content) in view.entries.items():
        if path in ("/dev", "/proc"):
            yield [f"--{path[1:]}", path]
        elif path.startswith("/dev/"):
            continue
        elif path in view.scratch:
            yield ["--tmpfs", path]
        elif kind == "link":
            yield ["--symlink", content, path]
        elif kind == "mount":
            yield ["--ro-bind", path, path]
        elif kind == "folder":
            yield ["--dir", path]
        else:
            inputs.append(os.memfd_create("generated"))
            os.write(inputs[-1], content.encode())
            yield ["--file", str(inputs[-1]), path]


def like(program: str, view: View) -> Launcher:
    """bubblewrap with this view. It is then looked at from inside, as hutch was."""
    inputs: list[int] = []
    argv = [program, *NAMESPACE_FLAGS, *PROCESS_FLAGS, "--hostname", view.hostname]
    argv += [word for option in layout(view, inputs) for word in option]
    argv += ["--remount-ro", "/", "--chdir", os.getcwd()]
    launcher = Launcher(argv, view.env, inputs)

    got = View.inside(launcher).entries
    paths = got.keys() | view.entries.keys()
    if different := sorted(path for path in paths if got.get(path) != view.entries.get(path)):
        raise BenchError(f"bubblewrap's view differs from hutch's at {', '.join(different)}")
    return launcher


def minimal(program: str, view: View) -> Launcher:
    """bubblewrap as it is often called: the system's folders, /proc, /dev and /tmp, but no /etc."""
    entries = {path: entry for path, entry in view.entries.items() if path.count("/") == 1}
    bare = dataclasses.replace(view, entries=entries, scratch=["/tmp"])
    argv = [program, *NAMESPACE_FLAGS, *PROCESS_FLAGS]
    argv += [word for option in layout(bare, []) if option[0] != "--dir" for word in option]
    return Launcher(argv, view.env)
