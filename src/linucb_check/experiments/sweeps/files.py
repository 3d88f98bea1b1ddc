"""Auditing many files."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

from linucb_check.auditing import audit
from linucb_check.errors import InputError
from linucb_check.experiments.sweeps.outcome import Outcome, count_statuses, describe_counts
from linucb_check.experiments.sweeps.share import Share
from linucb_check.experiments.sweeps.workers import Progress, run_all
from linucb_check.formats import Trace
from linucb_check.formats.opening import split_reading_options
from linucb_check.trace.numbers import shown
from linucb_check.trace.settings import parse_settings

PathLike = str | os.PathLike[str]

SUFFIXES = (".jsonl", ".ndjson", ".npz", ".csv", ".tsv", ".parquet")
_AUDIT_OPTIONS = ("arithmetic", "digits", "rtol", "ties", "require", "diagnose")
# The first status that any file has is the sweep's.
_EXIT_CODES = {"fail": 1, "error": 2, "inconclusive": 3, "pass": 0}


@dataclass(frozen=True)
class Summary:
    files: list[Outcome]
    ignored: list[str]  # in the folders, but not named like traces

    @property
    def counts(self) -> dict[str, int]:
        return count_statuses(self.files)

    @property
    def status(self) -> str:
        return next(status for status in _EXIT_CODES if self.counts[status])

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    @property
    def confidence(self) -> Share | None:
        return Share.of(self.files)

    def to_dict(self) -> dict[str, Any]:
        share = self.confidence
        return {
            "status": self.status,
            "counts": self.counts,
            "confidence": share and share.to_dict(),
            "files": [outcome.to_dict() for outcome in self.files],
            "ignored": self.ignored,
        }

    def __str__(self) -> str:
        alike: dict[tuple[str, str], list[Outcome]] = {}
        for outcome in self.files:
            alike.setdefault((outcome.status, _finding(outcome)), []).append(outcome)
        lines = []
        for (status, finding), outcomes in alike.items():
            names = _some([outcome.name for outcome in outcomes], 3 if status in ("pass", "error") else len(outcomes))
            lines.append(f"{status:<13}{names}: {finding}")
            if command := outcomes[0].explain:
                lines.append(f"{'':<13}{command}")
        lines += ["", f"{len(self.files):,} file{'s' * (len(self.files) > 1)}: {describe_counts(self.counts)}."]
        if self.ignored:
            lines.append(f"Left out {len(self.ignored):,} not named like a trace: {_some(self.ignored, 3)}")
        if share := self.confidence:
            lines.append(str(share))
        return "\n".join(lines)


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _finding(outcome: Outcome) -> str:
    finding = outcome.message.removeprefix(f"{outcome.status.capitalize()}: ")
    return finding + (f" Likely cause: {', '.join(outcome.causes)}." if outcome.causes else "")


def audit_many(
    paths: PathLike | Iterable[PathLike | Trace],
    executor: Executor | None = None,
    jobs: int | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Audit each file or `Trace`, and each trace in or below each folder, with the `options` of `audit`.

    The work runs on `executor`, or else on `jobs` local processes (one a core; 1 stays in this process).
    A file that cannot be audited gets the status "error", and does not stop the rest. A bad option raises.
    """
    files, ignored = _expand([paths] if isinstance(paths, str | os.PathLike | Trace) else paths)
    return Summary(run_all(partial(_audit_file, _checked(options)), files, executor, jobs, progress, _failed), ignored)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """Refuse, once, what would be wrong for any file."""
    how = {name: options[name] for name in _AUDIT_OPTIONS if name in options}
    audit(Trace(action=[[1]], reward=[0], lam=1, alpha=1), **how)  # one round, to try the options on
    reading = {
        name: value for name, value in options.items() if name not in (*how, "observers", "settings", "whole_rounds")
    }
    settings, table = split_reading_options(options.get("settings"), reading)
    parse_settings(settings)
    return options | {"settings": settings | table}


@dataclass(frozen=True)
class _File:
    name: str
    path: str | Trace  # a path is absolute, since a worker has its own working directory


def _audit_file(options: dict[str, Any], file: _File) -> Outcome:
    return Outcome.of(file.name, audit(file.path, jobs=1, **options))


def _failed(file: _File, error: Exception) -> Outcome:
    if isinstance(error, InputError):
        return Outcome(file.name, "error", str(error).removeprefix(f"{file.path}: "))
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(file.name, "error", f"the audit broke off ({cause}). Audit this file alone to see more.")


def _expand(paths: Iterable[PathLike | Trace]) -> tuple[list[_File], list[str]]:
    """Each file once, so that none counts as two runs."""
    files, ignored = dict[str | Trace, _File](), list[str]()
    for number, path in enumerate(paths, 1):
        if isinstance(path, Trace):
            files.setdefault(path, _File(path.name or f"run {number}", path))
            continue
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{shown(path)} is not a path or a Trace. Open a data frame with read_trace.")
        names = [os.fspath(path)]
        if os.path.isdir(path):
            below = _files_below(names[0])
            names = list(filter(_is_trace, below))
            ignored += filterfalse(_is_trace, below)
            if not names:
                raise InputError(f"{path}: the folder has no file that ends in {', '.join(SUFFIXES)}. Name the files.")
        for name in names:
            files.setdefault(os.path.realpath(name), _File(name, os.path.abspath(name)))
    if not files:
        raise InputError("there are no traces to audit. Give files or folders.")
    return list(files.values()), [name for name in ignored if os.path.realpath(name) not in files]


def _is_trace(name: str) -> bool:
    return Path(name.lower().removesuffix(".gz")).suffix in SUFFIXES


def _files_below(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed: {error.strerror}. Check its permissions.")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(parent, name) for name in names if not name.startswith(".")]
    return sorted(
        found, key=lambda name: (re.sub(r"\d+", lambda number: number[0].zfill(20), name), name)
    )  # 2 before 10
