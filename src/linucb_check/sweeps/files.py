"""Auditing many files."""

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from linucb_check.errors import InputError
from linucb_check.sweeps.outcome import Outcome, count_statuses, describe_counts
from linucb_check.sweeps.share import Share
from linucb_check.sweeps.workers import Progress, run_all

PathLike = str | os.PathLike[str]

SUFFIXES = (".jsonl", ".ndjson", ".npz", ".csv", ".tsv", ".parquet")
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
        lines = [f"{outcome.status:<13}{outcome.name}: {_finding(outcome)}" for outcome in self.files]
        lines += ["", f"{len(self.files):,} file{'s' * (len(self.files) > 1)}: {describe_counts(self.counts)}."]
        if self.ignored:
            names = ", ".join(self.ignored[:3]) + ", ..." * (len(self.ignored) > 3)
            lines.append(f"Left out {len(self.ignored):,} not named like a trace: {names}")
        if share := self.confidence:
            lines.append(str(share))
        return "\n".join(lines)


def _finding(outcome: Outcome) -> str:
    finding = outcome.message.removeprefix(f"{outcome.status.capitalize()}: ")
    return finding + (f" Likely cause: {', '.join(outcome.causes)}." if outcome.causes else "")


def audit_many(
    paths: PathLike | Iterable[PathLike],
    executor: Executor | None = None,
    jobs: int | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Audit each file, and each trace in or below each folder, with the `options` of `audit`.

    The work runs on `executor`, or else on `jobs` local processes (one a core; 1 stays in this process).
    A file that cannot be audited gets the status "error", and does not stop the rest.
    """
    files, ignored = _expand([paths] if isinstance(paths, str | os.PathLike) else paths)
    if isinstance(options.get("settings"), str | os.PathLike):
        options["settings"] = os.path.abspath(options["settings"])
    return Summary(run_all(partial(_audit_file, options), files, executor, jobs, progress, _failed), ignored)


@dataclass(frozen=True)
class _File:
    name: str
    path: str  # absolute, since a worker has its own working directory


def _audit_file(options: dict[str, Any], file: _File) -> Outcome:
    from linucb_check.auditing import audit

    return Outcome.of(file.name, audit(file.path, jobs=1, **options))


def _failed(file: _File, error: Exception) -> Outcome:
    if isinstance(error, InputError):
        return Outcome(file.name, "error", str(error).removeprefix(f"{file.path}: "))
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(file.name, "error", f"the audit broke off ({cause}). Audit this file alone to see more.")


def _expand(paths: Iterable[PathLike]) -> tuple[list[_File], list[str]]:
    """Each file once, so that none counts as two runs."""
    names, ignored = list[str](), list[str]()
    for path in [os.fspath(path) for path in paths]:
        if not os.path.isdir(path):
            names.append(path)
            continue
        before = len(names)
        for name in _files_below(path):
            is_trace = Path(name.lower().removesuffix(".gz")).suffix in SUFFIXES
            (names if is_trace else ignored).append(name)
        if len(names) == before:
            raise InputError(f"{path}: the folder has no file that ends in {', '.join(SUFFIXES)}. Name the files.")
    if not names:
        raise InputError("there are no traces to audit. Give files or folders.")
    files: dict[str, _File] = {}
    for name in names:
        files.setdefault(os.path.realpath(name), _File(name, os.path.abspath(name)))
    return list(files.values()), [name for name in ignored if os.path.realpath(name) not in files]


def _files_below(folder: str) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot be listed: {error.strerror}. Check its permissions.")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(parent, name) for name in names if not name.startswith(".")]
    return sorted(found)
