"""The signed-in pages, on a real coordinator."""

import io
import zipfile

import pytest
from playwright.sync_api import expect

from ipev.lead import Lead
from ipev_coordinator.operator.server import free_port, on_loopback
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_protocol.errors import Code
from tests.coordinator.browser import new_browser, signed_in
from tests.coordinator.builders import draft, finish, join
from tests.coordinator.results.builder import HOSTILE

expect.set_options(timeout=60_000)


class Running:
    def __init__(self, folder, address):
        self.folder, self.address = folder, address
        self.lead = self.new_lead("cardio")
        self.sites = [join(self.lead, name) for name in ("a", "b")]
        self.lead.post(draft(title=HOSTILE))
        self.study = self.lead.progress("demo")[0]
        self.home = f"{address}/studies/{self.study.id}"

    def new_lead(self, name):
        return Lead.create(self.folder.parent / name, invite_lead(self.folder, name))


@pytest.fixture
def running(tmp_path):
    folder = tmp_path / "coordinator"
    init_coordinator(folder, f"http://127.0.0.1:{free_port()}")
    with on_loopback(folder) as address:
        yield Running(folder, address)


PATHS = [
    *("", "/progress", "/results", "/news", "/figures/heatmap.svg", "/files/metrics.csv"),
    *("/files/results.zip", "/files/releases/documents.jsonl", "/models/x.json"),
]


def test_a_study_is_closed_to_strangers_and_to_other_leads(running):
    # The owner goes first, so that the results are already in memory when the others ask.
    assert signed_in(running.lead).get(f"{running.home}/results").status_code == 200
    stranger, other = new_browser(), signed_in(running.new_lead("renal"))
    for path in PATHS:
        assert stranger.get(running.home + path).status_code == 401
        assert other.get(running.home + path).status_code == 404
    assert "demo" not in other.get(running.address).text
    assert "No site has joined" in other.get(f"{running.address}/sites").text


def test_progress_says_who_waits_for_whom_and_what_failed(running):
    browser, (a, b) = signed_in(running.lead), running.sites
    a.work(running.lead)
    assert "2 waiting for b" in browser.get(f"{running.home}/progress").text
    step = b.ready(*running.lead.progress("demo"))[0]
    b.send(running.study, b.release(running.study, step, Code.CDM_UNREACHABLE))
    text = browser.get(running.home).text
    assert "2 empty: cdm_unreachable at b" in text and "ipev study retry demo" in text
    assert "<img" not in text


def test_downloads_follow_the_study_and_a_wrong_choice_is_explained(running):
    browser = signed_in(running.lead)
    archive = zipfile.ZipFile(io.BytesIO(browser.get(f"{running.home}/files/results.zip").content))
    assert {"report.html", "releases/documents.jsonl", "figures/heatmap.pdf"} < set(
        archive.namelist()
    )
    assert b",ok," not in archive.read("metrics.csv")
    finish(running.lead, running.sites)
    assert ",ok," in browser.get(f"{running.home}/files/metrics.csv").text
    model = browser.get(f"{running.home}/models/hf.lasso.all.cv3_test.1.a.json")
    assert model.json()["developed_at"] == "a"
    wrong = browser.get(f"{running.home}/results", params={"outcome": "<b>"})
    assert wrong.status_code == 400 and "&lt;b&gt;" in wrong.text and "Use one of: hf" in wrong.text
    assert browser.get(f"{running.home}/files/settings.json").status_code == 404


@pytest.mark.slow
def test_a_lead_signs_in_watches_progress_opens_a_cell_and_downloads(running, page):
    page.set_default_timeout(60_000)
    page.goto(running.lead.sign_in_link())
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Sites").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="Studies").click()
    page.get_by_role("link", name="demo").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("#overall")).to_contain_text("0 of 10 steps")
    running.sites[0].work(running.lead)
    expect(page.locator("#overall")).to_contain_text("3 of 10 steps")

    page.get_by_role("link", name="See the results so far").click()
    expect(page.get_by_role("button", name="pending")).to_have_count(6)
    finish(running.lead, running.sites)
    page.get_by_role("link", name="Show it").click()
    expect(page.get_by_role("button", name="0.712")).to_have_count(8)
    page.locator(".heatmap button").nth(1).click()
    expect(page.locator("dialog h2")).to_have_text("a (LASSO, all features) at b")
    page.get_by_role("button", name="Close").click()
    page.wait_for_load_state()
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    for link, start in (("metrics.csv", b"outcome,model"), ("PDF", b"%PDF")):
        with page.expect_download() as download:
            page.get_by_role("link", name=link).first.click()
        assert download.value.path().read_bytes().startswith(start)
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("main")).to_contain_text("You are signed out")
