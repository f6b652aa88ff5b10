"""A progress bar for each site of a local run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.table import Column

from protocol.plan import Step


def _doing(steps: list[Step]) -> str:
    if ready := [step for step in steps if step.state == "ready"]:
        return ready[0].label
    if waiting := {site: None for step in steps for site in step.waiting_for}:
        return f"waiting for {', '.join(waiting)}"
    codes = sorted({f"{step.code} at {step.cause}" for step in steps if step.code})
    return f"done, with empty cells: {', '.join(codes)}" if codes else "done"


@contextmanager
def progress_bars(console: Console) -> Iterator[Callable[[dict[str, list[Step]]], None]]:
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TextColumn("{task.fields[doing]}", markup=False, table_column=Column(no_wrap=False)),
        console=console,
        auto_refresh=False,
    )
    tasks: dict[str, TaskID] = {}

    def show(network: dict[str, list[Step]]) -> None:
        bars.start()
        for site, steps in network.items():
            if site not in tasks:
                tasks[site] = bars.add_task(site, doing="")
            finished = sum(step.state not in ("ready", "waiting") for step in steps)
            bars.update(tasks[site], completed=finished, total=len(steps), doing=_doing(steps))
        bars.refresh()
        if all(task.finished for task in bars.tasks) and not any(
            step.state == "ready" for steps in network.values() for step in steps
        ):
            bars.stop()

    try:
        yield show
    finally:
        if bars.live.is_started:
            bars.stop()
