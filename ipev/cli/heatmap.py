"""The heatmap that commands print when a study ends."""

import math

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ipev_coordinator.results import Results
from ipev_coordinator.results.tables.heatmap import (
    Cell,
    Heatmap,
    colour_at,
    heatmap,
)


def print_heatmap(results: Results, console: Console, **view: object) -> None:
    """The featured model's heatmap, in as many parts as the terminal's width needs."""
    grid = heatmap(results, results.view(**view))
    rows = [row for block in grid.blocks for row in block.rows]
    labels = [row.label.removesuffix("' average") for row in rows]
    left = max(map(len, ["developed at", *labels]))
    texts = [grid.scale.text(cell) + "[]" * (not math.isnan(cell.value)) for cell in grid.cells]
    wide = max(map(len, [*texts, *(site[:10] for site in grid.sites)]))
    at_once = max(1, (console.width - left - 13) // (wide + 1))
    limits = grid.limits

    def say(text: str, style: str = "") -> None:
        console.print(text, style=style, markup=False, highlight=False)

    say(f"\n{grid.scale.title}", "bold")
    say(grid.caption, "dim")
    for block in grid.blocks:
        for first in range(0, len(grid.sites), at_once):
            part = slice(first, first + at_once)
            say(f"\n{block.title}", "bold")
            table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="dim")
            table.add_column("developed at", width=left, overflow="fold")
            for site in grid.sites[part]:
                table.add_column(site, justify="center", width=wide, overflow="fold")
            for name in ("mean", "ext."):
                table.add_column(name, justify="right", no_wrap=True)
            for row in block.rows:
                cells = [_cell(cell, grid, limits) for cell in row.cells[part]]
                means = map(grid.scale.number, row.means)
                table.add_row(row.label.removesuffix("' average"), *cells, *means)
            console.print(table)
    say("\nColumns are the validating sites. [Brackets] mark internal validation.", "dim")
    say("mean is over all sites; ext. over the external ones.", "dim")
    if "Other sites" in labels:
        joint = ", or the network's model fitted without this site" * ("All sites" in labels)
        say(f"Other sites: the average of the other sites' models{joint}.", "dim")
    for _, line in grid.key():
        say(line, "dim")
    if results.simulated_sites:
        say("The data are simulated.", "dim")


def _cell(cell: Cell, grid: Heatmap, limits: tuple[float, float]) -> Text:
    text = grid.scale.text(cell)
    if math.isnan(cell.value):
        return Text(text, style="dim")
    fill, ink = colour_at(grid.scale.palette, (cell.value - limits[0]) / (limits[1] - limits[0]))
    text = f"[{text}]" if cell.internal else text
    return Text(text, style=f"{ink} on {fill}", justify="center")
