"""report.html in Chromium, with no network and no folder beside it."""

import csv
import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from ipev_coordinator.results import report as report_module
from ipev_coordinator.results import write_results
from tests.coordinator.results.builder import (
    HOSTILE,
    PENDING,
    make_study,
    mixed_study,
    one_cell,
    results_of,
    run_study,
)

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
    assert {url.partition("?")[0] for url in requests if url[:5] not in ("data:", "blob:")} == {
        address
    }


def choose(page, **choices):
    for name, value in choices.items():
        page.select_option(f"select[name={name}]", value)


def squares(page):
    return page.locator(".heatmap button").all_text_contents()


def test_a_choice_is_what_is_shown_named_downloaded_and_kept_in_the_address(report, results):
    choose(report, group="diabetes", recalibrated="true", metric="brier")
    report.reload()
    caption = "Brier score of each model at each site. Outcome: stroke · group: diabetes"
    caption += " · external: whole population · recalibrated"
    expect(report.locator("#matrix figcaption")).to_contain_text(caption)
    place = {"developed_at": "north", "validated_at": "south", "group": "diabetes"}
    brier = f"{one_cell(results, recalibrated=True, **place).brier:.4f}"
    assert squares(report)[:3] == ["n/a", brier, "failed"]
    with report.expect_download() as download:
        report.get_by_role("button", name="CSV").click()
    assert download.value.suggested_filename.endswith("diabetes.recalibrated.brier.csv")
    lines = list(csv.reader(download.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert lines[0] == [caption] and lines[2][1:4] == ["north", "n/a", brier]


def test_every_menu_changes_the_heatmap_and_a_wrong_address_does_not_break_it(report):
    usual = squares(report)
    names = report.eval_on_selector_all("select", "menus => menus.map((menu) => menu.name)")
    assert names == ["group", "recalibrated", "metric", "difference"]
    for name in names:
        report.select_option(f"select[name={name}]", index=1)
        assert squares(report) != usual
        report.select_option(f"select[name={name}]", index=0)
    report.goto(report.url.partition("?")[0] + "?metric=constructor&group=<b>&cell=x&rows=test#%")
    expect(report.locator(".heatmap button")).to_have_text(usual)


def test_a_cell_opens_its_model_at_its_site(report, results):
    assert report.inner_text("h1") == HOSTILE
    assert report.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    report.locator(".heatmap button").nth(1).click()
    dialog = report.locator("dialog")
    expect(dialog.locator("h2")).to_have_text("north (LASSO, all features) at south")
    cell = one_cell(results, developed_at="north", validated_at="south")
    expect(dialog).to_contain_text(f"{cell.auroc_lower:.3f} to {cell.auroc_upper:.3f}")
    model = "developed_at == 'north' and feature_set == 'all' and group == 'target'"
    (pooled,) = results.pooled.query(f"{model} and metric == 'auroc'").itertuples()
    expect(dialog).to_contain_text(
        f"{pooled.pooled:.3f} ({pooled.lower:.3f} to {pooled.upper:.3f})"
    )

    line = dialog.locator("[aria-label=ROC] polyline").last.get_attribute("points")
    heights = [1.01 * (1 - float(point.split(",")[1]) / 148) for point in line.split()[1:]]
    points = results.curves("south", developed_at="north")
    assert heights == pytest.approx(points["sensitivity"].tolist(), abs=0.001)
    for name in results.coefficients(developed_at="north")["name"]:
        assert name in dialog.text_content()
    with report.expect_download() as download:
        dialog.get_by_text("Download this model").click()
    assert json.loads(download.value.path().read_bytes())["developed_at"] == "north"

    dialog.get_by_text("Close").click()
    report.get_by_role("button", name="failed").click()
    expect(dialog).to_contain_text("A query failed at the site. Reported by east.")
    dialog.get_by_text("Close").click()
    choose(report, recalibrated="true")
    report.get_by_role("button", name="n/a").first.click()
    expect(dialog.locator(".notice").last).to_have_text("The study plans no such result.")


def test_the_heatmap_is_one_tab_stop_and_arrows_move_in_it(report):
    report.focus("select[name=difference]")
    for key in ("Tab", "ArrowDown", "End", "ArrowLeft", "Enter"):
        report.keyboard.press(key)
    expect(report.locator("dialog h2")).to_have_text("south (LASSO, all features) at east")
    report.keyboard.press("Escape")
    expect(report.locator(":focus")).to_have_attribute("data-cell", "lasso.all.south.east")
    report.keyboard.press("Tab")
    expect(report.locator(":focus")).to_have_text("CSV")


def test_on_a_phone_nothing_is_too_wide_and_labels_and_contents_stay_in_view(report):
    report.set_viewport_size({"width": 390, "height": 800})
    report.get_by_text("Unfold all").click()
    assert report.evaluate("document.documentElement.scrollWidth") == 390
    report.locator(".heatmap tbody tr").nth(1).locator("td").last.scroll_into_view_if_needed()
    assert report.locator("#matrix .scroll").evaluate("(box) => box.scrollLeft") > 0
    expect(report.locator(".heatmap tbody th[scope=row]").first).to_be_in_viewport(ratio=0.95)
    expect(report.locator("nav")).to_be_in_viewport()


def test_features_are_found_with_who_proposed_and_who_uses_them(page, tmp_path, monkeypatch):
    def change(step, body):
        if step.kind == "propose":
            body["chi_square"] = [*range(1, 60), *[77] * (step.site != "b")]
            body["pnf"], body["names"] = [77] * (step.site == "c"), {77: HOSTILE}
        if step.kind == "develop" and (step.site, step.model.feature_set) == ("b", "union"):
            body["model"]["coefficients"][77210] = 0.5

    monkeypatch.setattr(report_module, "MOST_EMBEDDED_MODEL_BYTES", 0)
    study = make_study("abc", feature_sets=["union"], selection={"by": "concept"})
    write_results(run_study(study, change, predictors=2), tmp_path, formats=())
    page.goto((tmp_path / "report.html").as_uri())
    page.wait_for_selector("#found table")
    page.fill("#find", "ONERROR img")
    page.reload()
    found = [HOSTILE, "77", "a, c", "c", "union, intersect", "b"]
    expect(page.locator("#found tbody tr > *")).to_have_text(found)

    page.locator(".heatmap button").nth(1).click()
    expect(page.locator("dialog")).to_contain_text("models/stroke.lasso.union.cv3_test.1.a.json")
    assert page.locator("[data-model]").count() == 0  # No link to a file that it does not carry.


def printed(page, path):
    """The pages of the PDF. Text past the paper's edge is not in it."""
    if not shutil.which("pdftotext"):
        pytest.skip("needs poppler's pdftotext")
    page.pdf(path=path / "report.pdf", prefer_css_page_size=True)
    command = ["pdftotext", "-raw", path / "report.pdf", "-"]
    return subprocess.check_output(command, encoding="utf-8").split("\f")[:-1]


def letters(text):
    return re.sub(r"[\s-]", "", text)


def test_paper_has_the_choice_the_formula_and_the_definitions_in_few_pages(
    report, results, tmp_path
):
    choose(report, group="diabetes", metric="auprc")
    pages = printed(report, tmp_path)
    text = letters("".join(pages))
    assert len(pages) <= 6
    assert letters("AUPRC of each model at each site. Outcome: stroke · group: diabetes") in text
    assert all(str(abs(value)) in text for value in results.coefficients()["coefficient"])
    assert all(letters(line) in text for line in results.study.target.describe())

    report.locator(".heatmap button").nth(1).click()
    expect(report.locator("dialog")).to_be_visible()
    (cell,) = printed(report, tmp_path)
    assert "group: diabetes" in cell and "(intercept)" in cell


def test_a_long_printed_cell_starts_with_its_title_and_the_warnings(page, tmp_path):
    def change(step, body):
        return PENDING if step.site == "c" else None

    write_results(run_study(make_study("abc"), change, predictors=200), tmp_path, formats=())
    page.goto((tmp_path / "report.html").as_uri())
    page.locator('[data-cell="lasso.all.a.b"]').click()
    expect(page.locator("dialog")).to_be_visible()
    top, *rest = printed(page, tmp_path)
    assert rest and top.startswith("a (LASSO, all features) at b")
    assert "The study is not finished" in top
    assert "".join([top, *rest]).count("Finding number") == 200


@pytest.mark.slow
@pytest.mark.parametrize("count", [9, 34])
def test_every_column_of_every_table_reaches_the_pdf(page, tmp_path, count):
    sites = [f"universitaetsklinikum_{number:02}" for number in range(count)]
    roles = {site: ("develop",) * (site < sites[2]) + ("validate",) for site in sites}
    study = make_study(roles, context=True, subgroups={"women": {"sex": "female"}})
    write_results(run_study(study, predictors=2), tmp_path, formats=())
    page.goto((tmp_path / "report.html").as_uri())
    page.wait_for_selector(".heatmap button")
    page.get_by_text("Unfold all").click()
    rows = page.locator("table:not(.heatmap) tr").all_text_contents()
    cells = squares(page)
    pages = printed(page, tmp_path)
    text = letters("".join(pages))
    assert len(rows) > 200 and [row for row in rows if letters(row) not in text] == []
    heatmap = text[text.index("Rowsdevelopedthemodel") : text.index("Modelscompared")]
    assert all(heatmap.count(letters(each)) >= cells.count(each) for each in cells)
    # Chromium would rather shrink a page that is too wide than cut it, which is no better.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("document.documentElement.scrollWidth") == 688
