"""What each check means, and what to do when it fails, for a reader who has not seen the proof."""

from linucb_check.engine.findings import CheckResult, Verdict

# What it is for the check not to hold.
FAILURES = {
    "feature_norm": "An offered action is longer than the declared bound L.",
    "parameter_norm": "The true parameter θ* is longer than the declared bound m2.",
    "range": "The mean rewards on offer differ by more than 1, which the theorem assumes they do not.",
    "radius": "The learner explores less than the theorem demands: its radius is too small.",
    "confidence": "The estimate is further from θ* than the noise should have carried it.",
    "beta_monotone": "The exploration radius shrinks.",
    "containment": "The true parameter θ* lies outside the learner's confidence set.",
    "optimism": "An action's score is below its true mean reward.",
    "best_mean": "The played action's score is below the best true mean reward.",
    "lower_bound": "The played action's true mean is further below its score than the bonus allows.",
    "round_regret": "A round loses more than twice its exploration bonus.",
    "clipped_regret": "A round loses more than its clipped bound.",
    "squared_regret": "A round's squared regret exceeds its bound.",
    "cauchy_schwarz": "The total regret exceeds its bound by the widths.",
    "potential": "The widths add up to more than the determinant allows.",
    "regret_bound": "The total regret exceeds the bound by the determinant.",
    "trace_bound": "The determinant grows faster than actions of length L allow.",
    "final_bound": "The total regret exceeds the theorem's bound.",
    "choice": "The code played an action that LinUCB would not have chosen.",
    "in_action_set": "The code played an action outside the set on offer.",
    "logged_V": "The code's matrix V is not the one that the actions played add up to.",
    "logged_b": "The code's vector b is not the one that the actions and rewards add up to.",
    "logged_W": "The code's W is not the inverse of the true V.",
    "logged_det": "The code's determinant is not that of the true V.",
    "logged_theta": "The code's estimate θ̂ is not the ridge regression of the rounds so far.",
    "logged_beta": "The code's exploration radius is not the declared one.",
    "logged_scores": "The code's scores are not LinUCB's.",
}


_REMEDIES = {
    "feature_norm": "Scale the actions down, or declare an `L` that bounds them.",
    "parameter_norm": "Declare an `m2` of at least ‖θ*‖, and give the learner's radius the same.",
    "range": "If you need the theorem's bound, scale the rewards down.",
    "radius": "Enlarge the learner's radius, or leave out `delta` if the run does not claim the theorem.",
    "confidence": "Check that `sigma` is at least the true noise level. Only many seeds can show whether this is rare.",
}
_REMEDIES_BY_GROUP = {
    "implementation": "Compare that round, worked out, with what the code computed in it.",
    "claim": "Weaken the claim, or state what it assumes with `implies(condition, claim)`.",
}


def remedy(check: CheckResult, arithmetic: str) -> str:
    """Empty where the check's own message says all that there is to say."""
    if check.verdict == Verdict.UNDECIDED:
        is_coarse = arithmetic in ("float", "precise") and not check.failure
        return "Audit again with `--arithmetic auto`." if is_coarse else ""
    if check.verdict == Verdict.VIOLATED:
        return _REMEDIES.get(check.id) or _REMEDIES_BY_GROUP.get(check.group, "")
    return ""


def meaning(check: CheckResult) -> str:
    if check.verdict == Verdict.UNDECIDED:
        return "The precision is too coarse to tell whether a check holds."
    if check.verdict == Verdict.SKIPPED:
        return "A required check could not be judged."
    if check.group == "claim":
        return "This run is a counterexample to the claim."
    if check.premise == "slack":
        return "The total regret exceeds the theorem's own bound, and stays under it only with the slack S_t added."
    return FAILURES.get(check.id, f"“{check.statement}” is not confirmed.")


SYMBOLS = {
    "A_t, X_t": "the action played in round t, and its reward",
    "V_t, b_t": "λI + ΣAAᵀ and ΣXA over what was learned by round t, with any weights w, discount and first state",
    "W_t, D_t": "the inverse and the determinant of V_t, from the pivots p_k",
    "θ̂_t, θ*": "the estimate W_t·b_t, and the true parameter",
    "e_t": "the estimate's error, in the norm of V_{t−1}",
    "ρ_t, √β_t": "the radius that the theorem asks for, and the one in use; B_t is the largest β so far",
    "U_t(a)": "an action's score: its estimated mean plus a bonus",
    "√u_t": "the played action's width; its bonus is √β_t√u_t",
    "r_t, R_t": "the regret of a round, and its sum",
    "ε_t, s_t, S_t": "how far the played score is below the best; the same where the choice is accepted; its sum",
    "r̃_t": "max{0, r_t − s_t}",
}

GROUPS = {
    "hypothesis": "Hypotheses: what the theorem assumes",
    "lemma": "Lemmas: the steps of its proof",
    "implementation": "Implementation: what the code chose and logged",
}
