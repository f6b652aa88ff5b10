"""Browser sessions. A lead signs in with a one-time link, which only their key can ask for."""

import secrets
from collections.abc import Sequence

from flask import Blueprint, Flask, current_app, g, make_response, redirect, request, session
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug import Response

from ipev_coordinator.http.context import current
from ipev_coordinator.settings import Settings
from ipev_coordinator.store import sign_in_tokens
from ipev_protocol.document import digest_of

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'self'"
)
_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

sign_in = Blueprint("sign_in", __name__, template_folder="templates")


def protect(app: Flask, settings: Settings, signed_by_key: Sequence[Blueprint]) -> None:
    """Every route needs a session, unless it is named here. So a new page is closed by default."""
    secure = settings.address.startswith("https:")
    app.config.update(
        SECRET_KEY=settings.session_secret,
        SESSION_COOKIE_NAME="__Host-ipev" if secure else "ipev",
        SESSION_COOKIE_SECURE=secure,
        SESSION_COOKIE_SAMESITE="Lax",
        WTF_CSRF_TIME_LIMIT=None,  # A form is good for as long as its session.
        WTF_CSRF_SSL_STRICT=False,  # That check reads the referrer, which is never sent.
    )
    csrf = CSRFProtect(app)
    for blueprint in signed_by_key:
        csrf.exempt(blueprint)
    exempt = {sign_in.name, *(blueprint.name for blueprint in signed_by_key)}

    @app.before_request
    def require_session() -> Response | None:
        if request.endpoint in (None, "health") or request.blueprint in exempt:
            return None
        g.lead = sign_in_tokens.holder(current().database, session.get("token", ""))
        return None if g.lead else _page(401)

    @app.after_request
    def add_headers(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        if secure:
            response.headers["Strict-Transport-Security"] = "max-age=31536000"
        return response

    @app.errorhandler(CSRFError)
    def offer_a_fresh_form(_: CSRFError) -> Response:
        notice = "That form was out of date, or cookies are blocked. Nothing has changed."
        return _page(400, notice=notice, token=request.form.get("token", "")[:100])


@sign_in.get("/sign-in")
def ask() -> Response:
    """Opening the link uses nothing up, so a program that previews links cannot spoil it."""
    return _page(200, token=request.args.get("token", "")[:100])


@sign_in.post("/sign-in")
def enter() -> Response:
    """A double click posts twice, and the browser keeps only the second answer.

    So the session follows from the link and this browser's secret, and both answers carry it.
    """
    link = request.form.get("token", "")
    token = digest_of(link, session["csrf_token"])
    if not (opened := sign_in_tokens.open_session(current().database, link, token)):
        return _page(403, notice="That link has been used, or has expired.")
    if session.get("token") != token:
        _end_session()
    session["token"] = token
    return redirect(f"/studies/{opened.study}" if opened.study else "/", 303)


@sign_in.post("/sign-out")
def sign_out() -> Response:
    _end_session()
    return _page(200, notice="You are signed out.")


def _end_session() -> None:
    """The forms' secret stays, so that a tab from an earlier session can still sign out."""
    sign_in_tokens.end_session(current().database, session.pop("token", ""))


def _page(status: int, **shown: str) -> Response:
    lead = sign_in_tokens.holder(current().database, session.get("token", ""))
    # The style is in the page, since no other file is served before sign-in.
    nonce = secrets.token_urlsafe(16)
    # Not `render_template`: it would run the context processors of pages that need a session.
    page = current_app.jinja_env.get_template("sign_in.html").render(
        nonce=nonce, lead=lead, **shown
    )
    response = make_response(page, status)
    policy = CONTENT_SECURITY_POLICY.replace("style-src 'self'", f"style-src 'nonce-{nonce}'")
    response.headers["Content-Security-Policy"] = policy
    return response
