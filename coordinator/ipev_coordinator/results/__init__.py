"""From a study's signed documents to its tables, figures and report."""

from ipev_coordinator.results.folder import load_results, read_documents, write_results
from ipev_coordinator.results.results import Results

__all__ = ["Results", "load_results", "read_documents", "write_results"]
