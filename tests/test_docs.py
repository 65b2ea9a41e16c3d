"""The manual names only what exists."""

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
