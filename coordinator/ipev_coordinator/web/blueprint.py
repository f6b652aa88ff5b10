"""What every page shares."""

from flask import Blueprint, render_template

from ipev_coordinator.web.access import signed_in_lead
from ipev_protocol.errors import IpevError

pages = Blueprint("pages", __name__, template_folder="templates", static_folder="static")


@pages.context_processor
def _who() -> dict[str, str]:
    return {"lead_name": signed_in_lead().name}


@pages.errorhandler(IpevError)
def _explain(error: IpevError) -> tuple[str, int]:
    return render_template("problem.html", message=str(error)), 400


@pages.errorhandler(404)
def _not_found(_: Exception) -> tuple[str, int]:
    return render_template("problem.html", message="You have no such study or file."), 404
