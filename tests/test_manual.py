"""The manual's links lead somewhere, and its Python reference names what exists."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import polsweep

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "reports/README.md"])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Return the file and the anchor of each of a page's links within the project."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_has_its_file_and_heading(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links(ROOT / "README.md")}
    assert [page.name for page in ROOT.glob("docs/*.md") if page.resolve() not in linked] == []


def test_the_python_reference_names_what_exists():
    # A table's first heading is the package of the names in its first column.
    tables = re.findall(r"^\| `(polsweep[\w.]*)` \|.*\n((?:\|.*\n)+)", prose(ROOT / "docs/python.md"), re.MULTILINE)
    names = {
        f"{package}.{name}"
        for package, rows in tables
        for row in rows.splitlines()
        for name in re.findall(r"`([\w.]+)[^`]*`", row.split("|")[1])
    }
    assert names >= {f"polsweep.{name}" for name in polsweep.__all__ if name != "InputError"}
    for name in names:
        resolve_name(name)
