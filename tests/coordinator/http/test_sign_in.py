from datetime import timedelta

import pytest
import time_machine
from sqlalchemy import update

from ipev_coordinator.operator.setup import revoke_lead
from ipev_coordinator.store.tables import passes
from ipev_protocol.trust.signing import fingerprint
from tests.coordinator.browser import follow, hidden_fields, new_browser, signed_in
from tests.coordinator.builders import draft
from tests.coordinator.databases import on_both_databases


@on_both_databases
def test_a_link_works_once_and_looking_at_it_does_not_use_it(address, lead, a):
    study = lead.post(draft(["a"]))
    link, browser = lead.sign_in_link("demo"), new_browser()
    new_browser().get(link)
    assert browser.get(address).status_code == 401
    entered = follow(browser, link)
    assert entered.headers["Location"] == f"/studies/{study.id}"
    assert {"HttpOnly", "SameSite=Lax"} <= set(entered.headers["Set-Cookie"].split("; "))
    assert "demo" in browser.get(address).text
    assert follow(new_browser(), link).status_code == 403


@on_both_databases
def test_a_double_click_signs_in_but_a_link_opens_no_second_session(address, lead):
    browser, first_click = new_browser(), new_browser()
    form = hidden_fields(browser.get(lead.sign_in_link()))
    first_click.cookies.update(browser.cookies)
    before = browser.cookies.copy()
    for each in (first_click, browser):  # The browser never reads the first answer.
        assert each.post(f"{address}/sign-in", form).url == f"{address}/"

    late = new_browser()
    late.cookies.update(before)
    with time_machine.travel(timedelta(minutes=2)):
        assert late.post(f"{address}/sign-in", form).status_code == 403
    browser.post(f"{address}/sign-out", form)
    assert browser.post(f"{address}/sign-in", form).status_code == 403


def test_an_older_tab_signs_out_and_no_earlier_session_lives_on(address, lead):
    browser, copy = signed_in(lead), new_browser()
    older_tab = hidden_fields(browser.get(address))
    copy.cookies.update(browser.cookies)
    follow(browser, lead.sign_in_link())
    assert "You are signed out" in browser.post(f"{address}/sign-out", older_tab).text
    assert [each.get(address).status_code for each in (browser, copy)] == [401, 401]


def test_a_form_that_is_out_of_date_is_offered_afresh(address, lead):
    browser = new_browser()
    stale = hidden_fields(new_browser().get(lead.sign_in_link()))
    for path, status in (("sign-in", 200), ("sign-out", 401)):
        refusal = browser.post(f"{address}/{path}", stale)
        assert ("still signed in" in refusal.text) == (path == "sign-out")
        browser.post(f"{address}/{path}", hidden_fields(refusal))
        stale.pop("token", None)
        assert browser.get(address).status_code == status


def test_links_and_sessions_expire(address, database, lead):
    browser, link = signed_in(lead), lead.sign_in_link()
    with database.writing() as connection:
        connection.execute(update(passes).values(expires=1))
    assert browser.get(address).status_code == 401
    assert follow(browser, link).status_code == 403


def test_a_form_from_another_session_is_refused(address, lead):
    form = hidden_fields(new_browser().get(lead.sign_in_link()))
    assert new_browser().post(f"{address}/sign-in", form).status_code == 400
    browser = signed_in(lead)
    assert browser.post(f"{address}/sign-out", form).status_code == 400
    assert browser.get(address).status_code == 200


@pytest.mark.parametrize("how", ["sign out", "revoke"])
def test_a_copied_cookie_ends_with_its_session(folder, address, lead, how):
    browser, thief = signed_in(lead), new_browser()
    thief.cookies.update(browser.cookies)
    assert thief.get(address).status_code == 200
    if how == "revoke":
        revoke_lead(folder, "cardio")
    else:
        browser.post(f"{address}/sign-out", hidden_fields(browser.get(address)))
    assert thief.get(address).status_code == 401


def test_a_lead_sees_only_their_own_studies_and_a_session_opens_no_api(
    address, lead, other_lead, a
):
    study, browser = lead.post(draft(["a"])), signed_in(other_lead)
    assert study.id not in browser.get(address).text
    assert browser.get(f"{address}/studies/{study.id}").status_code == 404
    assert signed_in(lead).get(f"{address}/api/v1/studies").status_code == 401


def test_writes_and_refusals_are_logged_without_tokens(caplog, lead):
    caplog.set_level("INFO", "ipev_coordinator")
    link = lead.sign_in_link()
    follow(new_browser(), link), follow(new_browser(), link)
    assert f"{fingerprint(lead.key)} 'POST /api/v1/sign-in-links' 200" in caplog.text
    assert "unsigned 'POST /sign-in' 403" in caplog.text
    assert link.partition("=")[2] not in caplog.text


def test_guessing_links_is_rate_limited(address):
    browser = new_browser()
    form = hidden_fields(browser.get(f"{address}/sign-in?token=guess"))
    statuses = [browser.post(f"{address}/sign-in", form).status_code for _ in range(21)]
    assert statuses == [403] * 20 + [429]


def test_pages_allow_no_foreign_script(address):
    page = new_browser().get(f"{address}/sign-in", params={"token": '"><script>'})
    assert "<script>" not in page.text
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
