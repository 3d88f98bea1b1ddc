"""What the results of all sweeps can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from linucb_check.formats import Trace
from linucb_check.formats.folders import is_named_like_a_part
from linucb_check.report.outcome import Outcome, count_claims, count_statuses, describe_counts
from linucb_check.report.summary import counted
from linucb_check.report.views import junit, latex, outputs, runs_table
from linucb_check.report.views.outputs import Place


@dataclass(frozen=True)
class Inputs:
    """The files and folders that a sweep reads, which no view of it may replace."""

    given: tuple[Path, ...] = ()

    @classmethod
    def among(cls, sources: Iterable[Any]) -> Self:
        return cls(tuple(_paths(sources)))

    @property
    def paths(self) -> list[Path]:
        below = (file for path in self.given for file in path.rglob("*") if is_named_like_a_part(file.name))
        return [*self.given, *below]


def _paths(sources: Iterable[Any]) -> Iterator[Path]:
    for source in sources:
        if isinstance(source, str | os.PathLike):
            yield Path(source).absolute()
        elif isinstance(source, Trace | list | tuple):
            yield from _paths(source.paths if isinstance(source, Trace) else source)


class Sweep(ABC):
    inputs = Inputs()

    @property
    @abstractmethod
    def runs(self) -> list[Outcome]: ...

    @abstractmethod
    def _totals(self) -> list[str]:
        """The result in a few lines, however many runs there are."""

    @abstractmethod
    def _cases(self) -> list[junit.Case]: ...

    @property
    def counts(self) -> dict[str, int]:
        return count_statuses(self.runs)

    @property
    def claims(self) -> dict[str, dict[str, int]]:
        """For each of the user's claims, how many runs have each verdict."""
        return count_claims(self.runs)

    def runs_table(self) -> dict[str, Any]:
        """Each run's status, values and verdicts on claims, as columns for `pandas.DataFrame`."""
        return runs_table.columns(self.runs)

    def to_latex(self, path: Place | None = None, overwrite: bool = False, *, most: int = 30) -> str:
        """A booktabs table of the values, also written to `path`. Up to `most` runs each get a row."""
        return outputs.written(latex.of_runs(self.runs, most), latex.TABLE, path, overwrite, self.inputs)

    def to_junit(self, path: Place | None = None, overwrite: bool = False) -> str:
        """JUnit XML with a test case for each run, also written to `path`."""
        text = junit.suite("sweep", self._cases(), {"runs": str(len(self.runs))}, "\n".join(self._totals()))
        return outputs.written(text, outputs.JUNIT, path, overwrite, self.inputs)

    def _claim_lines(self) -> list[str]:
        return [f"The claim `{name}`: {describe_counts(counts)}." for name, counts in self.claims.items()]

    def _repr_html_(self) -> str:
        return runs_table.fragment(self.runs, self._totals())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {counted(len(self.runs), 'run')}: {describe_counts(self.counts)}>"
