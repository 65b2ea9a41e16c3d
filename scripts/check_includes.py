"""Checks that a folder under src/ includes only from the folders that CMakeLists.txt gives it."""

import graphlib
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
Uses = dict[str, set[str]]


def calls(text: str, function: str) -> Iterator[dict[str, list[str]]]:
    """The arguments of each call, by the keyword before them. The first ones are under ""."""
    for arguments in re.findall(rf"^{function}\((.*?)\)", text, re.MULTILINE | re.DOTALL):
        parts = ["", *re.split(r"\b(USES|SOURCES|WITHOUT|STATIC)\b", arguments)]
        yield {key: words.split() for key, words in zip(parts[::2], parts[1::2], strict=True)}


def reachable(libraries: Uses, names: Iterable[str]) -> set[str]:
    found = set(names) & libraries.keys()
    return found.union(*(reachable(libraries, libraries[name]) for name in found))


def violations(libraries: Uses, programs: Uses) -> Iterator[str]:
    source = REPOSITORY / "src"
    for path in sorted(source.rglob("*.[ch]")):
        name, folder = str(path.relative_to(REPOSITORY)), path.relative_to(source).parts[0]
        if folder not in libraries:
            yield f"{name}: src/{folder} is not a library in CMakeLists.txt"
            continue
        allowed = reachable(libraries, {folder} | programs.get(name, set()))
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (match := re.match(r'\s*#\s*include\s*["<](.*?)[">]', line)):
                continue
            parts = match[1].split("/")
            if ".." in parts:
                yield f"{name}:{number}: name {match[1]} by its path from src/"
            elif parts[0] in libraries and parts[0] not in allowed:
                yield f"{name}:{number}: src/{folder} may not use src/{parts[0]}"


def main() -> None:
    text = (REPOSITORY / "CMakeLists.txt").read_text()
    libraries = {call[""][0]: set(call.get("USES", [])) for call in calls(text, "hutch_library")}
    # A program's own file may also use what the program links.
    programs = {
        source: set(call.get("USES", []))
        for call in calls(text, "hutch_program")
        for source in call["SOURCES"]
    }
    try:
        graphlib.TopologicalSorter(libraries).prepare()
    except graphlib.CycleError as error:
        sys.exit(f"CMakeLists.txt: libraries use each other: {' <- '.join(error.args[1])}")
    sys.exit("\n".join(violations(libraries, programs)) or None)


if __name__ == "__main__":
    main()
