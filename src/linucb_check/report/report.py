"""The report that `audit` returns. Each view needs a heavy library, and so is imported when it is asked for."""

import os
from typing import TYPE_CHECKING, Any

from linucb_check.report.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from linucb_check.report.states import State
    from linucb_check.report.views.explain import Explanation

Path = str | os.PathLike[str]


class Report(Result):
    def to_html(self, path: Path | None = None, overwrite: bool = False) -> str:
        """One self-contained page, also written to `path`. Without `overwrite` only an earlier page is replaced."""
        from linucb_check.report.views import html, outputs

        return outputs.written(html.page(self), outputs.HTML, path, overwrite, self.trace)

    def to_junit(self, path: Path | None = None, overwrite: bool = False) -> str:
        """JUnit XML with a test case for each check, also written to `path`."""
        from linucb_check.report.views import junit, outputs

        return outputs.written(junit.document(self), outputs.JUNIT, path, overwrite, self.trace)

    def to_latex(self, path: Path | None = None, overwrite: bool = False) -> str:
        """A booktabs table of the checks that were judged, also written to `path`."""
        from linucb_check.report.views import latex, outputs

        return outputs.written(latex.of_checks(self), latex.TABLE, path, overwrite, self.trace)

    def to_bundle(self, path: Path) -> None:
        """Write a folder in which a referee decides this report again. Only an earlier bundle is replaced."""
        from linucb_check.report.views.bundle.folder import write

        write(self, path)

    def plot(self, *panels: str) -> "Figure":
        """A matplotlib figure of the named panels, or of all that the trace can give.

        They are `failures`, `regret`, `round_regret`, `confidence`, `potential`, `error` and `conditioning`.
        A claim's name draws its margin; so does `claim:NAME`, where a panel has that name too.
        """
        from linucb_check.report.views.plots import figure

        return figure(self, panels)

    def rounds_table(self) -> dict[str, Any]:
        """Each round's quantities and margins, as columns for `pandas.DataFrame`. It reads the trace again."""
        from linucb_check.report.views.rounds import table

        return table(self)

    def explain(self, round: int, size: int = 8) -> "Explanation":
        """That round worked out as on paper. Of a larger matrix, `size` rows and columns are shown."""
        from linucb_check.report.views.explain import explain

        return explain(
            self.trace, round, size=size, **{name: self.options[name] for name in ("rtol", "ties", "claims")}
        )

    def state(self, round: int, arm: int | None = None) -> "State":
        """V, b, W, θ̂, the determinant and the pivots after that round, as Fractions. Round 0 is the start.

        V and b come at once. The rest take an exact elimination when first asked for, which is slow with many features.
        """
        from linucb_check.report.states import exact_state

        return exact_state(self.trace, round, arm)

    def to_text(self, all_checks: bool = False) -> str:
        """What the command prints. With `all_checks`, each proved check has a line of its own."""
        from linucb_check.report.views.terminal import as_text

        return as_text(self, all_checks=all_checks)

    def __str__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        from linucb_check.report.views.html import fragment

        return fragment(self)
