"""The nearest point of a cone, exactly."""

from flint import fmpq, fmpq_mat


def nearest_in_cone(generators: fmpq_mat, target: fmpq_mat, metric: fmpq_mat) -> fmpq_mat:
    """The nonnegative combination of the rows of `generators` that is nearest to the column `target`.

    Lawson and Hanson's active-set method. In rationals it ends, and only when the optimality conditions hold.
    """
    rows = generators.tolist()
    weights: dict[int, fmpq] = {}
    point = target * 0
    while True:
        gains = (generators * (metric * (target - point))).entries()
        best = max(range(len(gains)), key=gains.__getitem__)
        if gains[best] <= 0:
            return point
        weights[best] = fmpq(0)
        while True:
            active = fmpq_mat([rows[i] for i in weights])
            solution = (active * metric * active.transpose()).solve(active * metric * target)
            free = dict(zip(weights, solution.entries(), strict=True))
            step = min((weights[i] / (weights[i] - w) for i, w in free.items() if w <= 0), default=None)
            if step is None:
                weights, point = free, active.transpose() * solution
                break
            weights = {i: moved for i, w in weights.items() if (moved := w + step * (free[i] - w)) > 0}
