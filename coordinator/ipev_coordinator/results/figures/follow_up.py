"""How many of each site's people have left, and have died, as the risk window passes."""

from ipev_coordinator.results.figures.canvas import GREY, Canvas, site_colours
from ipev_coordinator.results.figures.panel import Panel
from ipev_coordinator.results.figures.words import SMALL
from ipev_coordinator.results.tables.labels import problem_label
from ipev_coordinator.results.tables.tables import Tables
from ipev_coordinator.results.tables.views import View, of_problem

PANELS = {"left": "Left or cut off, %", "died": "Died while observed, %"}
LEFT, TOP, WIDTH, HEIGHT, GAP = 0.35, 0.25, 2.7, 1.5, 0.5
NOTE = (
    "Among the people described, at their first entry, whatever their outcome. A line starts where "
    "its count is shown."
)


def running_totals(results: Tables, view: View) -> Canvas:
    totals = of_problem(results.follow_up, view)
    sites = list(dict.fromkeys(totals["site"]))
    colours = site_colours(sites)
    window = results.study.populations[view.risk_window].window
    time = "percent_of_window" if totals["day"].isna().any() else "day"
    caption = f"{problem_label(results.study, view)} · risk over {window}"
    bottom = TOP + HEIGHT
    canvas = Canvas(LEFT + 2 * WIDTH + GAP, bottom + 0.85, "Follow-up", caption, [NOTE])
    for column, (count, title) in enumerate(PANELS.items()):
        x = LEFT + column * (WIDTH + GAP)
        canvas.write(x, 0.1, title, weight="bold", size=SMALL)
        label = "Day" if time == "day" else "Percent of the risk window"
        canvas.write(x + WIDTH / 2, bottom + 0.3, label, ha="center", size=SMALL)
        panel = Panel(canvas, x, TOP, WIDTH, HEIGHT)
        share = (100 * totals[count] / totals["patients"]).clip(upper=100).astype(float)
        for site, colour in colours.items():
            own = totals["site"] == site
            panel.line(totals.loc[own, time].astype(float), share[own], colour, marker="o", ms=2)
        if share.isna().all():
            panel.write(0.5, 0.5, "too few, or not recorded", ha="center", color=GREY)
        start = window.days[0] if time == "day" else 0
        days = start - 1, start + 1.03 * (totals[time].max() - start + 1)
        panel.scale(days, (0, 1.08 * share.fillna(0).max() or 1))
    canvas.site_key(bottom + 0.47, colours)
    return canvas
