"""All that the page's script shows, worked out here and packed so that the file stays small."""

import base64
import gzip
from collections.abc import Collection
from typing import Any

from pydantic_core import to_json

from ipev_coordinator.results.report.explorer.details import details
from ipev_coordinator.results.report.explorer.grids import Grids
from ipev_coordinator.results.report.explorer.search import searchable
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View


def pack(content: Any) -> str:
    """Base64 also means that no text of a site's can close the element that holds it."""
    text = to_json(content, inf_nan_mode="null")
    return base64.b64encode(gzip.compress(text, 5, mtime=0)).decode()


def explorer_data(results: Tables, view: View, model_files: Collection[str]) -> dict[str, str]:
    """What the page needs at once, and the larger part that waits until a cell is opened."""
    grids = Grids(results, view)
    return {
        "explorer": pack(grids.for_the_page() | {"features": searchable(results)}),
        "details": pack(details(results, view, grids.rows, set(model_files))),
    }
