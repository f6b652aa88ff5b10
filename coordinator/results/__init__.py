"""From a study's signed documents to its tables, figures and report."""

from coordinator.results.folder import load_results, read_documents, write_results
from coordinator.results.results import Results

__all__ = ["Results", "load_results", "read_documents", "write_results"]
