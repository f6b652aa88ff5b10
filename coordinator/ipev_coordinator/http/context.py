"""What a request's code may reach of the coordinator that serves it."""

from dataclasses import dataclass

from flask import current_app
from flask_limiter import Limiter

from ipev_coordinator.settings import Settings
from ipev_coordinator.store.database import Database
from ipev_coordinator.store.intake import Intake


@dataclass(frozen=True)
class Coordinator:
    settings: Settings
    database: Database
    intake: Intake
    limiter: Limiter


def current() -> Coordinator:
    return current_app.extensions["ipev"]
