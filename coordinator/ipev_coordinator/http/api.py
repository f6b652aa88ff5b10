"""The API's routes. Each declares its access and messages once, for Flask and for OpenAPI."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from flask import Blueprint, Response, request
from pydantic import TypeAdapter, ValidationError

from ipev_coordinator.http.authentication import Access, authenticate
from ipev_coordinator.http.context import current
from ipev_coordinator.store import feeds, members, sign_in_tokens, standing
from ipev_coordinator.store.members import Caller
from ipev_coordinator.store.refusal import Refusal, no_such_study
from ipev_protocol.document import Document
from ipev_protocol.transport import wire
from ipev_protocol.trust.joining import Enrolment
from ipev_protocol.trust.signing import Envelope, open_envelope

SMALL_MESSAGE = 2**16

joining = Blueprint("joining", __name__, url_prefix=wire.API)
api = Blueprint("api", __name__, url_prefix=wire.API)

_STUDY_ID = TypeAdapter(wire.StudyId)
HandlerT = TypeVar("HandlerT", bound=Callable[..., Document])


@dataclass(frozen=True)
class Route:
    """A handler's annotations name its `body` or `query`, and its answer."""

    path: str
    access: Access
    handler: Callable[..., Document]
    messages: dict[str, Any]

    @property
    def method(self) -> str:
        return "POST" if "body" in self.messages else "GET"

    def answer(self, **arguments: Any) -> Response:
        body, query = self.messages.get("body"), self.messages.get("query")
        request.max_content_length = wire.LARGEST_MESSAGE if body is wire.Upload else SMALL_MESSAGE
        if request.content_encoding:
            raise Refusal(415, "compressed", "Send the request without compression.")
        caller = authenticate(self.access)
        try:
            _STUDY_ID.validate_python(arguments.get("study", "0" * 32))
        except ValidationError:
            raise no_such_study() from None
        try:
            if body:
                arguments["body"] = body.model_validate_json(request.get_data())
            if query:
                arguments["query"] = query.model_validate(request.args.to_dict())
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"]))[:100]
            message = f"The request is not valid at {place!r}: {first['msg'][:200]!r}."
            raise Refusal(400, "invalid_request", message) from None
        return as_response(self.handler(caller, **arguments))


ROUTES: list[Route] = []


def as_response(document: Document, status: int = 200) -> Response:
    return Response(document.model_dump_json(), status, mimetype="application/json")


def _route(path: str, access: Access) -> Callable[[HandlerT], HandlerT]:
    def register(handler: HandlerT) -> HandlerT:
        route = Route(path, access, handler, get_type_hints(handler))
        ROUTES.append(route)
        blueprint = joining if access == "newcomer" else api
        blueprint.add_url_rule(path, handler.__name__, route.answer, methods=[route.method])
        return handler

    return register


@_route("/leads", "newcomer")
def enrol_lead(caller: Caller, body: wire.LeadEnrolment) -> wire.Done:
    """Enrol the caller as a study lead, with the operator's invitation."""
    members.enrol_lead(current().database, body.token, caller.key)
    return wire.Done()


@_route("/enrolments", "newcomer")
def enrol_site(caller: Caller, body: Envelope) -> wire.Done:
    """Enrol a site. The caller is the site, or the lead who carries its enrolment."""
    enrolment = open_envelope(body, Enrolment, [body.signer])
    if caller.key not in (body.signer, enrolment.lead):
        raise Refusal(403, "wrong_site", "Only a site or its lead may send its enrolment.")
    members.enrol_site(current().database, enrolment, body.signer, caller.key == body.signer)
    return wire.Done()


@_route("/studies", "member")
def list_studies(caller: Caller, query: wire.Poll) -> wire.StudyList:
    """List the caller's studies, each with the cursor at the end of its feed."""
    standing.record_poll(current().database, caller.key, query)
    return feeds.listing(current().database, caller)


@_route("/studies/<study>/documents", "member")
def read_feed(caller: Caller, study: str, query: wire.FeedQuery) -> wire.Feed:
    """Read the next page of the documents that the caller may read."""
    return feeds.feed(current().database, caller, study, query.cursor, query.site)


@_route("/studies/<study>/documents", "member")
def upload(caller: Caller, study: str, body: wire.Upload) -> wire.Verdicts:
    """Store study versions, retry notes and releases, in order, with a verdict for each."""
    return wire.Verdicts(verdicts=tuple(current().intake.receive(caller, study, body.documents)))


@_route("/studies/<study>/objections", "member")
def object_to_version(caller: Caller, study: str, body: wire.Objection) -> wire.Done:
    """Say whether the calling site's policy refuses a version of the study."""
    standing.record_objection(current().database, caller.key, study, body)
    return wire.Done()


@_route("/invitations", "lead")
def invite_site(caller: Caller, body: wire.NewInvitation) -> wire.Done:
    """Announce an invitation that the caller has made for a site."""
    members.invite(current().database, caller.key, body.site, body.token_digest, body.days)
    return wire.Done()


@_route("/sites", "lead")
def list_sites(caller: Caller, query: wire.SitesQuery) -> wire.SiteList:
    """List the sites that have answered the caller's invitations."""
    return members.sites_of(current().database, caller.key, query.study, query.objecting)


@_route("/site-releases", "lead")
def list_site_releases(caller: Caller) -> wire.SiteReleases:
    """Say which release of ipev each of the caller's sites runs."""
    return standing.releases_of(current().database, caller.key)


@_route("/confirmations", "lead")
def confirm_site(caller: Caller, body: wire.Confirmation) -> wire.Done:
    """Say that the caller has confirmed a site's key, for the web pages to show."""
    members.confirm_site(current().database, caller.key, body.key)
    return wire.Done()


@_route("/revocations", "lead")
def revoke_site(caller: Caller, body: wire.Revocation) -> wire.Done:
    """Stop serving the caller's studies to a site, at once and for good."""
    members.revoke_site(current().database, caller.key, body.site)
    return wire.Done()


@_route("/sign-in-links", "lead")
def make_sign_in_link(caller: Caller, body: wire.SignInRequest) -> wire.SignInToken:
    """Make a token for /sign-in?token=..., which opens the web pages once."""
    return wire.SignInToken(
        token=sign_in_tokens.issue_link(current().database, caller.key, body.study)
    )
