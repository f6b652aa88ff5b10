"""What commands print when a study has ended."""

from itertools import groupby

from rich.console import Console
from rich.table import Table

from ipev.cli.heatmap import print_heatmap
from ipev_coordinator.results import Results
from ipev_coordinator.results.answers import answers
from ipev_coordinator.results.report.feasibility import by_site


def print_results(results: Results, console: Console, **view: object) -> None:
    if results.study.only_counts:
        _print_feasibility(results, console)
    else:
        print_heatmap(results, console, **view)
    headlines = (each.headline for each in answers(results, results.view(**view)).first)
    console.print("", *headlines, "", sep="\n", style="bold", markup=False, highlight=False, end="")


def _print_feasibility(results: Results, console: Console) -> None:
    found = by_site(results, results.view())
    console.print(f"\n{found.title}", style="bold")
    widest = max(len(site) for site in ("Site", *results.study.sites))
    for is_heading, rows in groupby(found.rows, key=lambda row: len(row) == 1):
        if is_heading:
            console.print(f"\n{next(rows)[0]}", style="bold", highlight=False)
            continue
        table = Table(*found.header, box=None, header_style="dim", padding=(0, 1, 0, 0))
        table.columns[0].width = widest
        for row in rows:
            table.add_row(*row)
        console.print(table)
    console.print(f"\n{found.note}", style="dim", markup=False, highlight=False)
