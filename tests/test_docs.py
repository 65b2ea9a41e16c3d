"""The manual names only what exists."""

import functools
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parent
PAGES = [TESTS.parent / "README.md", *sorted(TESTS.parent.glob("docs/*.md"))]
pytestmark = pytest.mark.plain


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [
        (page, *target.partition("#")[::2])
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    ]
    broken = [
        f"{page.name}: {path}#{anchor}"
        for page, path, anchor in links
        if not (file := page.parent / path if path else page).exists()
        or (anchor and anchor not in anchors_of(file))
    ]
    assert (len(links) > 100, broken) == (True, [])


def test_every_threat_names_tests_that_exist():
    table = (TESTS.parent / "docs/security.md").read_text().partition("| Threat | Tests |")[2]
    sources = [*TESTS.glob("test_*.py"), *TESTS.glob("unit/*.c")]
    defined = {name for each in sources for name in re.findall(r"(test_\w+)\(", each.read_text())}
    rows = [re.findall("`(.*?)`", line.split("|")[2]) for line in table.splitlines()[2:]]
    assert len(rows) > 36
    assert all(rows)
    names = {name for row in rows for name in row}
    assert {name for name in names - defined if not any(TESTS.glob(name))} == set()


def commands_in(page):
    """Each as its words, up to where the guest's command or the shell's next one begins."""
    text = page.read_text().replace("\\\n", " ")
    code = re.findall(r"^ *```sh\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    code += re.findall(r"`([^`]+)`", prose_of(page))
    for line in "\n".join(code).splitlines():
        for found in re.findall(r"(?:^|\(|=\S+ |&& )hutch ([a-z].*?)(?= -- | #|[|&)]|$)", line):
            yield re.sub("'.*?'", "", found).split()


def test_every_command_and_flag_is_one_that_the_help_knows(caller):
    @functools.cache
    def help_of(*command):
        done = caller(*command, "--help")
        return done.stdout if done.returncode == 0 else None

    def is_known(*words):
        text = help_of(*words[: 2 if words[1:2] in (("build",), ("import",)) else 1])
        flags = {word.strip("[]").partition("=")[0] for word in words if "--" in word[:3]} - {"--"}
        return text and flags <= set(re.findall(r"--[a-z-]+", text))

    commands = [(page.name, *words) for page in PAGES for words in commands_in(page)]
    assert len(commands) > 100
    unknown = [" ".join(each) for each in commands if not is_known(*each[1:])]
    assert not unknown, "\n".join(unknown)
    assert not is_known("run", "--absent")
