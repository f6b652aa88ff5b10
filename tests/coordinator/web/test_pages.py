"""The signed-in pages, on a real coordinator."""

import html
import io
import re
import zipfile
from datetime import date

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from playwright.sync_api import expect

from ipev.lead import Lead
from ipev_coordinator.operator.server import free_port, on_loopback
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_coordinator.results.folder import earlier_files
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.trust.joining import Invitation, enrolment_for
from ipev_protocol.trust.signing import fingerprint, public_key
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
    *("", "/protocol", "/results", "/news", "/figures/heatmap.svg", "/files/metrics.csv"),
    *(
        "/files/results.zip",
        "/files/releases/documents.jsonl",
        "/models/x.json",
        f"/at/{2**43}/results",
    ),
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
    assert "2 waiting for b" in browser.get(running.home).text
    step = b.ready(*running.lead.progress("demo"))[0]
    b.send(running.study, b.release(running.study, step, Code.CDM_UNREACHABLE))
    text = browser.get(running.home).text
    assert "2 empty: cdm_unreachable at b" in text and "ipev study retry demo" in text
    assert "<img" not in text


def test_downloads_follow_the_study_and_a_wrong_choice_is_explained(running, tmp_path):
    browser = signed_in(running.lead)
    archive = zipfile.ZipFile(io.BytesIO(browser.get(f"{running.home}/files/results.zip").content))
    assert {"report.html", "releases/documents.jsonl", "figures/heatmap.pdf"} < set(
        archive.namelist()
    )
    assert b",ok," not in archive.read("metrics.csv")
    for entry in archive.infolist():
        assert entry.external_attr >> 16 == 0o100644
        assert abs(date(*entry.date_time[:3]) - date.today()).days <= 1
    archive.extractall(out := tmp_path / "unpacked")
    assert earlier_files(out, "demo") == set(archive.namelist()) - {".ipev-files.json"}
    with pytest.raises(IpevError, match="holds the results of demo"):
        earlier_files(out, "another")
    finish(running.lead, running.sites)
    assert ",ok," in browser.get(f"{running.home}/files/metrics.csv").text
    model = browser.get(f"{running.home}/models/hf.lasso.all.cv3_test.1.a.json")
    assert model.json()["developed_at"] == "a"
    wrong = browser.get(f"{running.home}/results", params={"outcome": "<b>"})
    assert wrong.status_code == 400 and "&lt;b&gt;" in wrong.text and "Use one of: hf" in wrong.text
    assert browser.get(f"{running.home}/files/settings.json").status_code == 404


def links(page, ending):
    return [html.unescape(it) for it in re.findall(rf'"(/studies/[^"]*{ending}[^"]*)"', page.text)]


def test_what_a_page_links_to_is_as_old_as_the_page(running, monkeypatch):
    monkeypatch.setattr("ipev_coordinator.web.results.MOST_KEPT", 1)
    browser = signed_in(running.lead)
    running.sites[0].work(running.lead)
    page = browser.get(f"{running.home}/results")
    table = running.address + links(page, "metrics.csv")[0]
    own = [table, table.replace("files/metrics.csv", "figures/heatmap.png")]
    before = [browser.get(link).content for link in own]
    finish(running.lead, running.sites)
    assert browser.get(f"{running.home}/files/metrics.csv").content != before[0]
    assert [browser.get(link).content for link in own] == before
    assert all("/at/" in link for link in links(page, "/(?:figures|models|files)/"))


def test_each_view_of_a_figure_has_a_file_name_of_its_own(running):
    browser = signed_in(running.lead)
    views = [{}, {"metric": "auprc"}, {"recalibrated": "true"}, {"feature_set": "age_sex"}]
    answers = (browser.get(f"{running.home}/figures/heatmap.svg", params=it) for it in views)
    names = [answer.headers["Content-Disposition"].partition("=")[2] for answer in answers]
    assert len(set(names)) == len(views)
    assert names[1].startswith("demo.heatmap.") and names[1].endswith(".auprc.svg")


def test_the_protocol_shows_each_version_and_links_to_its_results(running):
    finish(running.lead, running.sites)
    running.lead.post(draft(["a"], seed=4242))
    browser = signed_in(running.lead)
    page = browser.get(f"{running.home}/protocol")
    assert "<img" not in page.text and "201826" in page.text
    first = browser.get(page.url, params={"version": 1})
    assert ["4242" in each.text.partition('id="settings"')[2] for each in (first, page)] == [0, 1]
    assert browser.get(page.url, params={"version": 3}).status_code == 404
    (earlier,) = links(page, r"/at/\d+/results")
    table = browser.get(running.address + earlier.replace("results", "files/metrics.csv"))
    assert table.text.count("0.7123") == 8


def test_a_fingerprint_is_shown_only_once_it_is_confirmed(running):
    lead, key = running.lead, Ed25519PrivateKey.generate()
    browser, mark = signed_in(lead), fingerprint(public_key(key))
    lead.client.enrol(enrolment_for(Invitation.from_code(lead.invite("new")), key))
    text = browser.get(f"{running.address}/sites").text
    assert mark not in text and "ipev site confirm new FINGERPRINT" in text
    lead.confirm("new", mark)
    text = browser.get(f"{running.address}/sites").text
    assert mark in text and "not confirmed" not in text


@pytest.mark.slow
def test_pages_update_under_the_keyboard_and_fit_a_telephone(running, page):
    page.set_default_timeout(60_000)
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(running.lead.sign_in_link())
    expect(page.get_by_role("button", name="Sign in")).to_be_focused()
    page.keyboard.press("Enter")
    page.wait_for_url(f"{running.address}/")
    for key in ("Tab", "Enter", "Tab"):  # By way of the link that skips the menu.
        page.keyboard.press(key)
    running.lead.post(draft(name="W" * 48, title="W" * 200))
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.get_by_role("link", name="demo")).to_be_focused()
    home = f"/studies/{running.lead.study('W' * 48).id}"
    for path in ("/", "/sites", home, f"{home}/protocol"):
        page.goto(running.address + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.slow
def test_a_lead_signs_in_watches_progress_opens_a_cell_and_downloads(running, page):
    page.set_default_timeout(60_000)
    page.goto(running.lead.sign_in_link())
    page.get_by_role("button", name="Sign in").dblclick()
    page.get_by_role("link", name="Sites").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="Studies").click()
    page.get_by_role("link", name="demo").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("#tally")).to_contain_text("0 of 10 steps")
    running.sites[0].work(running.lead)
    expect(page.locator("#tally")).to_contain_text("3 of 10 steps")

    page.get_by_role("link", name="See the results so far").click()
    expect(page.get_by_role("button", name="pending")).to_have_count(6)
    finish(running.lead, running.sites)
    page.get_by_role("button", name="Show it").click()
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
    page.get_by_label("Model developed at").select_option("b")
    page.get_by_role("button", name="Report on it").click()
    expect(page.locator("main img[src*='developed_at=b']").first).to_be_attached()
    expect(page.locator("main img[src*='developed_at=a']")).to_have_count(0)
    # This page asks for nothing more, which would be refused after signing out.
    page.get_by_role("link", name="Protocol", exact=True).click()
    expect(page.locator("h1")).to_have_text("Protocol")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("main")).to_contain_text("You are signed out")
