"""Replay the excerpt under a variant, at the probed rounds only."""

from dataclasses import dataclass, replace

import numpy as np

from linucb_check.diagnosis.evidence import Excerpt, Probes
from linucb_check.diagnosis.models import Models, Outlook
from linucb_check.diagnosis.sums import Sums
from linucb_check.diagnosis.systems import MOST_STACKED
from linucb_check.diagnosis.variant import Variant
from linucb_check.model.changes import Changes
from linucb_check.trace.batch import Indices

STATE = {"V", "b", "W", "theta", "det", "logdet"}
_CACHED = 4


@dataclass(frozen=True)
class Rerun:
    models: Models
    outlook: Outlook | None  # before each probed choice, if anything was logged about it
    after: Indices  # the place in `models` of the chosen arm after each probed update
    fresh: Indices  # the same without batching


def rerun(variant: Variant, excerpt: Excerpt, probes: Probes) -> Rerun:
    """Raises LinAlgError when the variant meets a singular matrix."""
    key = variant.learning()
    result = probes.replays.pop(key, None) or _rerun(variant, excerpt, probes)
    probes.replays[key] = result
    if len(probes.replays) > _CACHED:
        del probes.replays[next(iter(probes.replays))]
    return result


def _rerun(variant: Variant, excerpt: Excerpt, probes: Probes) -> Rerun:
    played = slice(int(probes.rows.max()) + 1)
    chosen, rounds = excerpt.chosen[played], excerpt.rounds[played]
    before = excerpt.before.pooled if variant.target == "all" else excerpt.before
    if excerpt.changes is None:
        earlier = np.concatenate([chosen[:1], chosen[:-1]])
        block, rows = variant.rows(
            rounds, excerpt.actions[played], excerpt.count[played], chosen, earlier, excerpt.reward[played]
        )
        changes = variant.changes(rounds, len(before), Changes(np.arange(len(rounds)), block, rows))
    else:
        changes = excerpt.changes[excerpt.changes.rounds < len(rounds)]
        rows = variant.as_learned(rounds[changes.rounds], changes.rows)
        changes = replace(changes, lanes=changes.lanes % len(before), rows=rows)

    # A state is a block and how many of the excerpt's changes it has been through, packed as block·span + count.
    span, changes = max(len(chosen), len(changes)) + 1, changes[np.argsort(changes.lanes, kind="stable")]
    packed = changes.lanes * span + changes.rounds
    first_row = np.searchsorted(packed, np.arange(len(before)) * span)

    def state(blocks: Indices, rows_seen: Indices, batched: bool = True) -> Indices:
        count = np.searchsorted(packed, blocks * span + rows_seen) - first_row[blocks]
        if batched and variant.period_per_arm:
            past = np.array([before.margins(lane)[0, -2] for lane in range(len(before))], np.intp)[blocks]
            count = np.maximum(variant.last_refresh(past + count) - past, 0)
        return blocks * span + count

    refreshes = excerpt.update[played] & ~np.isin(rounds, variant.unrefreshed)
    seen = np.maximum.accumulate(np.arange(len(chosen) + 1) * np.append(True, refreshes))
    if not variant.period_per_arm:
        seen = np.maximum(variant.last_refresh(excerpt.start + seen) - excerpt.start, 0)

    wanted = {}
    if probes.logged.keys() - STATE:
        wanted["offer"] = state(np.arange(len(before))[None], seen[probes.rows, None])
    if probes.logged.keys() & STATE:
        own = chosen[probes.rows] % len(before)
        wanted["after"] = state(own, seen[probes.rows + 1])
        wanted["fresh"] = state(own, probes.rows + 1, batched=False) if variant.logs_fresh_sums else wanted["after"]
    states = np.unique(np.concatenate([part.ravel() for part in wanted.values()]))
    if variant.theta_lags or variant.early:
        states = np.union1d(states, states - (states % span > 0))

    blocks, counts = np.divmod(states, span)
    sums = Sums(before, changes, blocks, first_row[blocks], first_row[blocks] + counts, excerpt.work)
    gram = sums if excerpt.actions.shape[2] > MOST_STACKED else sums.stacked()
    models = variant.models(gram, np.searchsorted(states, states - (counts > 0)), excerpt.kept[blocks] * sums.fading)
    place = {name: np.searchsorted(states, part) for name, part in wanted.items()}
    outlook, since = None, excerpt.start + 1 + seen[probes.rows]
    if "offer" in place:
        outlook = variant.outlook(models, place["offer"], excerpt.actions[probes.rows], since, probes.arms)
    nowhere = np.zeros(0, np.intp)
    return Rerun(models, outlook, place.get("after", nowhere), place.get("fresh", nowhere))
