"""Auditing many files, the groups of one, or the seeds of arrays."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

from linucb_check.auditing import audit
from linucb_check.checks import claims_by_name
from linucb_check.errors import InputError
from linucb_check.experiments.sweeps.summary import Summary, some
from linucb_check.experiments.sweeps.sweep import Inputs
from linucb_check.experiments.sweeps.workers import Progress, run_all
from linucb_check.formats import Trace
from linucb_check.formats.folders import files_below, is_dataset, is_named_like_a_trace, is_partitioned_by, no_traces
from linucb_check.formats.opening import read_groups
from linucb_check.formats.options import is_path, paths_of, read_settings, split_reading_options
from linucb_check.report.command_line import command, flags_for
from linucb_check.report.outcome import Outcome
from linucb_check.trace.numbers import shown
from linucb_check.trace.seeds import each_seed
from linucb_check.trace.settings import parse_settings

_AUDIT_OPTIONS = ("claims", "arithmetic", "digits", "rtol", "ties", "require", "diagnose")
_FIRST_ROUNDS = 20  # within which a learner that has a past is told from a new one


def audit_many(
    paths: Any = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Audit each file or `Trace`, and each trace in or below each folder, with the `options` of `audit`.

    In place of `paths`, give the keywords of `Trace`, or a dict of them, with a first axis of seeds on the arrays that
    differ between runs.

    With `group`, each value of that column is a run, and `paths` may be a data frame. With `one_run`, all the files
    are parts of one input. The work runs on `executor`, or else on `jobs` local processes (one a core; 1 stays in this
    process). A file that cannot be audited gets the status "error", and does not stop the rest. A bad option raises.
    """
    if paths is None or (isinstance(paths, Mapping) and "reward" in paths):
        how = _for_the_audit(options)
        runs = _seeds({name: value for name, value in {**(paths or {}), **options}.items() if name not in how})
        return Summary(run_all(partial(_audit_file, how), runs, executor, jobs, progress, _failed), [], unit="run")
    how, reading = _checked(options)
    table = {
        name: value for layer in (reading["settings"], reading) for name, value in layer.items() if value is not None
    }
    is_grouped = "group" in table and "group_value" not in table
    is_frame = is_grouped and (hasattr(paths, "__arrow_c_stream__") or hasattr(paths, "iloc"))
    given = [paths] if is_frame or isinstance(paths, str | os.PathLike | Trace) else list(paths)
    if "group" in table and len(paths_of(given)) == 1 and is_partitioned_by(given[0], table["group"]):
        table["one_run"] = reading["one_run"] = True
    if is_frame:
        files, ignored = [_File("the table", paths)], list[str]()
    else:
        files, ignored = _expand(given, bool(table.get("one_run")), [table.get("rewards"), table.get("initial")])
    read = [*(file.path for file in files), *map(table.get, ("rewards", "initial")), options.get("settings")]
    if is_grouped:
        runs = [run for file in files for run in _groups(file, table["group"], reading)]
        spellings = Counter(run.spelling for run in runs)
        twins = [run.name for run in runs if run.spelling and spellings[run.spelling] > 1]
        note = f"These differ only in letter case or the like, and were audited apart: {some(twins, 4)}"
        notes = [note] if twins else []
        outcomes = run_all(partial(_audit_file, how), runs, executor, jobs, progress, _failed)
        return Summary(outcomes, ignored, notes, "run", Inputs.among(read))
    anywhere: dict[str, Any] = {"initial": os.path.abspath(table["initial"])} if is_path(table.get("initial")) else {}
    if rewards := paths_of(table.get("rewards")):
        anywhere["rewards"] = list(map(os.path.abspath, rewards))
    outcomes = run_all(partial(_audit_file, how | reading | anywhere), files, executor, jobs, progress, _failed)
    if not (all(map(is_path, given)) and _look_like_parts(outcomes)):
        return Summary(outcomes, ignored, inputs=Inputs.among(read))
    flags = flags_for({**table, "settings": None, "one_run": True} | {n: how.get(n) for n in _AUDIT_OPTIONS})
    note = (
        "The first file passes and later ones fail from their first rounds, so they look like parts of one run. To "
        f"audit them as one: {command('audit', *map(os.fspath, given), *flags)}"
    )
    return Summary(outcomes, ignored, [note], inputs=Inputs.among(read))


def _look_like_parts(outcomes: list[Outcome]) -> bool:
    """A short part may pass by chance, so half of them will do."""
    first, *later = outcomes
    starts = [
        min((t or 1 for id, t in outcome.violated.items() if id == "choice" or id.startswith("logged_")), default=None)
        for outcome in later
    ]
    early = sum(start is not None and start <= _FIRST_ROUNDS for start in starts)
    return first.status == "pass" and 2 * early >= len(later) > 0


def _for_the_audit(options: dict[str, Any]) -> dict[str, Any]:
    how = {name: options[name] for name in _AUDIT_OPTIONS if name in options}
    how["claims"] = claims_by_name(how.get("claims"))
    audit(Trace(action=[[1]], reward=[0], lam=1, alpha=1), **how)  # one round, to try the options on
    return how | {name: options[name] for name in options.keys() & {"observers"}}


def _checked(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for the audit and those for `read_trace`. Refuses, once, what would be wrong for any file."""
    how = _for_the_audit(options)
    reading = {name: value for name, value in options.items() if name not in how}
    reading["settings"] = read_settings(options.get("settings"))
    keywords = {name: value for name, value in reading.items() if name not in ("settings", "whole_rounds", "one_run")}
    parse_settings(split_reading_options(reading["settings"], keywords)[0])
    return how, reading


@dataclass(frozen=True)
class _File:
    name: str
    # What `audit` takes, or the error in reading it. Paths are absolute, since a worker has its own working directory.
    path: Any
    spelling: tuple[str, str] | None = None  # the same for two groups of a file that may be meant as one


def _seeds(keywords: dict[str, Any]) -> list[_File]:
    runs = [_attempt(partial(Trace, **one)) for one in each_seed(keywords)]
    if all(isinstance(run, InputError) and run.args == runs[0].args for run in runs):  # the call is wrong, not a run
        raise InputError(f"in every seed: {runs[0]}")
    return [_File(f"seed {seed}", run) for seed, run in enumerate(runs)]


def _groups(file: _File, column: Any, reading: dict[str, Any]) -> Iterator[_File]:
    """Each run goes to its worker in memory, so that the table is read once."""
    from linucb_check.formats.tables.groups import spelling

    if isinstance(file.path, Trace):
        raise InputError(f"{file.name} is one run already. Give group a file or a data frame.")
    groups = _attempt(partial(read_groups, file.path, **reading))
    if isinstance(groups, InputError):
        yield _File(file.name, _without_name(groups, file))
        return
    for value, opened in groups.items():
        run = _attempt(lambda: opened().head(sys.maxsize))  # noqa: B023 (called at once)
        run = _without_name(run, file) if isinstance(run, InputError) else run
        yield _File(f"{file.name} [{column}={value}]", run, (file.name, spelling(value)))


def _attempt(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except InputError as error:
        return error


def _without_name(error: InputError, file: _File) -> InputError:
    return InputError(str(error).removeprefix(f"{file.path}: ")) if is_path(file.path) else error


def _audit_file(options: dict[str, Any], file: _File) -> Outcome:
    if isinstance(file.path, InputError):
        raise file.path
    return Outcome.of(file.name, audit(file.path, jobs=1, **options))


def _failed(file: _File, error: Exception) -> Outcome:
    if isinstance(error, InputError):
        return Outcome(file.name, "error", str(_without_name(error, file)))
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    return Outcome(file.name, "error", f"the audit broke off ({cause}). Audit this file alone to see more.")


def _expand(paths: list[Any], one_run: bool, besides: list[Any]) -> tuple[list[_File], list[str]]:
    """Each file once, so that none counts as two runs."""
    files, ignored = dict[str | Trace, _File](), list[str]()
    for number, path in enumerate(paths, 1):
        if isinstance(path, Trace):
            files.setdefault(path, _File(path.name or f"run {number}", path))
            continue
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{shown(path)} is not a path or a Trace. Open a data frame with read_trace.")
        names = [os.fspath(path)]
        if os.path.isdir(path) and not (one_run or is_dataset(names[0])):
            below = files_below(names[0], besides)
            ignored += [name for name in below if not is_named_like_a_trace(name)]
            if not (names := list(filter(is_named_like_a_trace, below))):
                raise no_traces(os.fspath(path))
        for name in names:
            files.setdefault(os.path.realpath(name), _File(name, name if name == "-" else os.path.abspath(name)))
    if not files:
        raise InputError("there are no traces to audit. Give files or folders.")
    found = list(files.values())
    if one_run and len(found) > 1:
        found = [_File(some([file.name for file in found], 1), [file.path for file in found])]
    return found, [name for name in ignored if os.path.realpath(name) not in files]
