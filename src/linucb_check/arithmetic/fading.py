"""Running sums whose earlier terms fade."""

from collections.abc import Callable

from linucb_check.arithmetic.elimination import A


def faded_sums(terms: A, keeps: A, count: int, settle: Callable[[A], A] = lambda x: x) -> A:
    """s_0 = terms_0 and s_j = keeps_j·s_{j−1} + terms_j, in place, along a last axis of length `count`.

    Neighbours are merged, level by level, so a term meets at most 2·log₂(count) sums and as many products. Beside
    those, each of the keeps that it is multiplied by costs one product.
    """
    if count > 1:
        even, odd, later = slice(0, count - 1, 2), slice(1, None, 2), slice(2, None, 2)
        merged = settle(terms[..., odd] + keeps[..., odd] * terms[..., even])
        terms[..., odd] = faded_sums(merged, settle(keeps[..., odd] * keeps[..., even]), count // 2, settle)
        terms[..., later] = settle(terms[..., later] + keeps[..., later] * merged[..., : (count - 1) // 2])
    return terms
