"""Cut a failing run down to a few rounds, and write it as code."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linucb_check.testing.playing import factory_call
from linucb_check.testing.scenarios import FREE, Script

_MOST_TRIES = 80
_MOST_ROUNDS_PLAYED = 4000


def shrink(script: Script, chosen: list[int], fails: Callable[[Script], bool]) -> Script:
    """`chosen` ends with the round that failed. The rounds before it keep their arms, so that any can be dropped."""
    whole = script.take(np.arange(len(chosen)))
    pinned = replace(whole, forced=np.append(chosen[:-1], whole.forced[-1]).astype(np.intp))
    simplest = (replace(pinned, update=np.ones(len(chosen), bool)), pinned)
    best = next(filter(fails, simplest), None)
    if best is None:  # the learner is not repeatable
        return whole
    size, tries, played = len(best) - 1, 0, 0
    while size:
        start = 0
        while start < len(best) - 1:
            if tries >= _MOST_TRIES or played >= _MOST_ROUNDS_PLAYED:
                return best
            shorter = best.take(np.delete(np.arange(len(best)), np.s_[start : min(start + size, len(best) - 1)]))
            tries, played = tries + 1, played + len(shorter)
            if fails(shorter):
                best = shorter
            else:
                start += size
        size = min(size // 2, len(best) - 1)
    return best


def as_code(script: Script, chosen: list[int]) -> list[str]:
    """The calls that `Subject.play` made to select and update."""
    lines, waiting = [f"learner = {factory_call(script.arguments)}"], []
    for t, arm in enumerate(chosen):
        lines.append(f"x{t + 1} = np.array({script.offers[t].tolist()})")
        lines.append(f"learner.select(x{t + 1})" + f"  # {arm}" * bool(script.forced[t] == FREE))
        waiting.append(f"learner.update({arm}, x{t + 1}, {script.rewards[t, arm]})")
        if script.update[t]:
            lines, waiting = lines + waiting, []
    return lines
