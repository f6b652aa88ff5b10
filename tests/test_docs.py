import re
from pathlib import Path

import pytest

from ipev_protocol.errors import Code
from tests.reader import Reader

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def links_in(page):
    """Each as the file and the anchor that it names."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page))
    return [(page.parent / target if target else page, anchor) for target, anchor in links]


def anchors_of(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", text_of(page))
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ["failures.md", "results.md"])
def test_every_code_is_explained(page):
    text = text_of(ROOT / "docs" / page)
    assert [code for code in Code if f"`{code}`" not in text] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for linked, anchor in links_in(page):
        assert linked.exists()
        assert not anchor or anchor in anchors_of(linked)


def test_the_readme_lists_every_page():
    assert set(PAGES) - {linked for linked, _ in links_in(README)} == {README}


@pytest.fixture
def reader(tmp_path):
    with Reader(tmp_path) as reader:
        yield reader


@pytest.mark.slow
def test_the_readmes_commands_work(reader):
    page = text_of(README)
    demo = re.search(r"(?m)^demo:.*\n\t\$\(BIN\)/(.*)", text_of(ROOT / "Makefile"))[1]
    simulate = re.search(r"`(ipev simulate .*?)`", page)[1]
    reader.type(f"{simulate} --people 8000")
    reader.follow(
        page,
        instead={
            # The cheapest demo, since tests/studies/test_packaged.py runs the default one's study.
            "make demo": f"{demo} --study depression --people 4000",
            "demo-results/hf-t2dm": "demo-results/depression",
            "make test": "",
            "pip install .": "",
            "NORTH_CDM": "sites/medicaid",
            "SOUTH_CDM": "sites/medicare",
        },
    )
    for file in ("demo-results/depression/report.html", "results/report.html", "heatmap.pdf"):
        assert (reader.folder / file).stat().st_size


@pytest.mark.slow
def test_the_tutorial_gives_what_it_shows(reader):
    after_installing = text_of(ROOT / "docs/tutorial.md").split("\n## 2. ")[1]
    reader.follow(after_installing, instead={"8443": str(reader.port)})

    trial, network = (
        set(text_of(reader.folder / name / "metrics.csv").splitlines())
        for name in ("trial", "results")
    )
    assert len(network) > 1 and network < trial
