"""Does what a browser does with a sign-in link."""

import re

import requests


def new_browser():
    browser = requests.Session()
    browser.trust_env = False
    return browser


def hidden_fields(page):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))


def follow(browser, link):
    form = hidden_fields(browser.get(link))
    return browser.post(link.partition("?")[0], form, allow_redirects=False)


def signed_in(lead):
    browser = new_browser()
    assert follow(browser, lead.sign_in_link()).status_code == 303
    return browser
