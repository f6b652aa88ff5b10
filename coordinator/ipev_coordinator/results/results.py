"""A study's results as users get them: its tables, and its figures."""

from typing import TYPE_CHECKING, Any

from ipev_coordinator.results.tables.tables import Tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(Tables):
    """Matplotlib is slow to import, so it waits for the first figure."""

    def figure_names(self, **view: Any) -> list[str]:
        from ipev_coordinator.results.figures import available

        return available(self, self.view(**view))

    def figure(self, name: str, **view: Any) -> "Figure":
        from ipev_coordinator.results.figures import draw

        return draw(name, self, self.view(**view))

    def heatmap(self, **view: Any) -> "Figure":
        return self.figure("heatmap", **view)

    def forest(self, **view: Any) -> "Figure":
        return self.figure("forest", **view)

    def calibration(self, **view: Any) -> "Figure":
        return self.figure("calibration", **view)
