"""The manual stays short, and whatever points into it or out of it leads somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md", ROOT / "reports" / "README.md"]

# A new feature has to find its room by taking repetition and thresholds out of the pages.
MOST_WORDS = 45_000


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r'(?:\]\(|src=")([^)"]+)', prose(page))
    return [link for link in found if "://" not in link]


def broken_links(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_every_link_leads_to_a_file_and_a_heading():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# A `b`, c\n```\n# d\n```\n[1](#a-b-c) [2](a.md#a-b-c) [3](#d) [4](a.md#e) [5](f.md)\n")
    assert list(broken_links(page)) == ["#d", "a.md#e", "f.md"]


def test_the_readme_links_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(MANUAL[0])}
    assert {*MANUAL[1:], ROOT / "CHANGELOG.md"} - linked == set()


def test_every_page_that_the_code_names_exists():
    sources = [*ROOT.glob("harness/**/*.py"), *ROOT.glob("native/**/*.[ch]pp"), *ROOT.glob("*/*.toml")]
    named = {name for file in sources for name in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))}
    assert "docs/reference.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_is_short():
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= MOST_WORDS
