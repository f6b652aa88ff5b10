"""report.html in Chromium, with no network and no folder beside it."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from ipev_coordinator.results.tables.heatmap import heatmap
from ipev_coordinator.results.tables.labels import number
from ipev_coordinator.results.tables.statuses import STATUSES
from tests.coordinator.results.builder import HOSTILE, mixed_study, one_cell, results_of

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def results():
    return results_of(mixed_study())


@pytest.fixture
def report(page, folder, tmp_path):
    address = shutil.copy(folder / "report.html", tmp_path / "sent.html").as_uri()
    requests = []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    page.wait_for_selector(".heatmap button")
    yield page
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [address]


def test_the_menus_give_the_heatmap_that_python_draws(report, results):
    chosen, difference = {}, False
    for field, value in [
        ("metric", "auroc"),
        ("difference", True),
        ("group", "diabetes"),
        ("metric", "calibration_slope"),
        ("difference", False),
        ("recalibrated", True),
        ("feature_set", "age_sex"),
    ]:
        report.select_option(f"select[name={field}]", str(value).lower())
        chosen[field] = value
        difference = chosen.pop("difference", difference)
        grid = heatmap(results.network, results.cells, results.view(**chosen), difference)
        expected = [
            number(cell.value, grid.decimals, grid.signed) + cell.marks
            if cell.value == cell.value
            else STATUSES[cell.status].short
            for cell in grid.cells
        ]
        assert report.locator(".heatmap button").all_text_contents() == expected


def test_a_cell_opens_its_model_at_its_site(report, results):
    assert report.inner_text("h1") == HOSTILE
    assert report.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    report.locator(".heatmap button").nth(1).click()
    dialog = report.locator("dialog")
    expect(dialog.locator("h2")).to_have_text("north (LASSO, all features) at south")
    cell = one_cell(results, developed_at="north", validated_at="south")
    expect(dialog).to_contain_text(f"{cell.auroc_lower:.3f} to {cell.auroc_upper:.3f}")

    line = dialog.locator("[aria-label=ROC] polyline").last.get_attribute("points")
    heights = [1.01 * (1 - float(point.split(",")[1]) / 148) for point in line.split()[1:]]
    points = results.curves("south", developed_at="north")
    assert heights == pytest.approx(points["sensitivity"].tolist())

    dialog.get_by_text("Formula").click()
    for name in results.coefficients(developed_at="north")["name"]:
        assert name in dialog.text_content()
    with report.expect_download() as download:
        dialog.get_by_text("Download it as recalibrated at south").click()
    assert json.loads(download.value.path().read_bytes())["recalibrated_at"] == "south"

    dialog.get_by_text("Close").click()
    report.get_by_role("button", name="failed").click()
    expect(dialog).to_contain_text("A query failed at the site. Reported by east.")
