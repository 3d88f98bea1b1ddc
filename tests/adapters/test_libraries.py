"""The adapters against the real packages. docs/libraries.md states what these tests find."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

import linucb_check as lc

ROUNDS, ARMS = 40, ["red", "green", "blue"]
RNG = np.random.default_rng(5)
CONTEXTS = RNG.normal(size=(ROUNDS, 4)) / 2
PAYOFFS = CONTEXTS @ RNG.normal(size=(4, 3)) + RNG.normal(size=(ROUNDS, 3)) / 10


def reward(t, arm):
    return PAYOFFS[t, ARMS.index(arm)]


def violated(report):
    return {check.id for check in report.having("violated")}


def causes(report):
    return {cause.id for cause in report.causes}


def assert_sound(model, *checks, judged=None):
    report = lc.testing.assert_trace(model)
    lc.testing.assert_trace(report, checks)
    assert judged is None or report["choice"].rounds_judged == judged
    return report


def driven(learner, **options):
    with pytest.raises(AssertionError) as failure:
        lc.testing.check_implementation(learner, model="disjoint", scenarios=["plain", "untrained"], **options)
    return {cause.id for cause in failure.value.causes}


class TestMabwiser:
    @pytest.fixture
    def make(self, library):
        mab = library("mabwiser.mab")
        return lambda policy="LinUCB", **options: mab.MAB(ARMS, getattr(mab.LearningPolicy, policy)(**options))

    def play(self, model, warm=3, step=1):
        model.fit(ARMS[:warm], PAYOFFS.diagonal()[:warm], CONTEXTS[:warm])
        played = []
        for t in range(warm, ROUNDS - step + 1, step):
            arms = np.atleast_1d(model.predict(CONTEXTS[t : t + step])).tolist()
            model.partial_fit(arms, [reward(t + i, arm) for i, arm in enumerate(arms)], CONTEXTS[t : t + step])
            played += arms
        return played

    @pytest.mark.parametrize(("lam", "warm", "step"), [(1, 1, 1), (0.5, 3, 1), (0.5, 3, 6), (1, 0, 1)])
    def test_is_linucb_once_warm_or_at_lam_1(self, make, lam, warm, step):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=lam))
        played = self.play(model, warm, step)
        report = assert_sound(model, "choice", "logged_scores", "logged_V", "logged_b", "logged_W", judged=len(played))
        assert (report.trace.settings.lam, report.trace.settings.alpha) == (lam, 0.7)
        assert played == self.play(make(alpha=0.7, l2_lambda=lam), warm, step)

    def test_scores_an_untrained_arm_wrongly(self, make):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=0.5))
        self.play(model, warm=1)
        report = model.audit()
        assert "logged_scores" in violated(report)
        assert causes(report) == {"untrained_arm"}
        assert any("W = λI" in note for note in report.notes)

    def test_driven(self, library):
        library("mabwiser")
        from linucb_check.adapters.mabwiser import Learner

        assert driven(Learner) == {"untrained_arm"}

    def test_frames_overrides_and_refits(self, make):
        model, played, frame = lc.adapters.wrap(make(alpha=0.7, l2_lambda=2)), list(ARMS), pd.DataFrame(CONTEXTS)
        for t in range(3, 20):
            model.fit(pd.Series(played), pd.Series([reward(*row) for row in enumerate(played)]), frame[:t])
            scores = model.predict_expectations(frame.iloc[t])
            played.append((min if t % 4 == 0 else max)(scores, key=scores.get))
        report = assert_sound(model, "choice", "logged_scores", "logged_theta", judged=13)
        assert (report.rounds, report["logged_scores"].rounds_judged) == (20, 17)
        model.fit(ARMS, [1, 2, 3], CONTEXTS[10:13])
        assert "fitted anew" in assert_sound(model, "logged_W").notes[0]
        assert model.audit().rounds == 3

    def test_a_new_arm(self, make):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=1))
        self.play(model)
        model.add_arm("grey")
        model.partial_fit([model.predict(CONTEXTS[:1])], [1.0], CONTEXTS[:1])
        assert_sound(model, "choice", "logged_scores", judged=ROUNDS - 2)

    @pytest.mark.parametrize(("lam", "status"), [(1, "pass"), (0.1, "fail")])
    def test_arms_that_come_and_go_hide_nothing(self, make, lam, status, tmp_path):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=lam))
        self.play(model, warm=1)
        model.remove_arm("red")
        model.partial_fit(["red", ARMS[1]], [1.0, 0.0], CONTEXTS[:2])  # the library ignores the first row
        model.add_arm("red")
        for context in CONTEXTS[:, None]:
            model.partial_fit([model.predict(context)], [0.5], context)
        for suffix in ("jsonl", "parquet", "csv"):
            model.trace().write(tmp_path / f"run.{suffix}")
            report = lc.audit(tmp_path / f"run.{suffix}", diagnose=False)
            assert (report.status, report.dimension, report.choices.judged) == (status, 16, 2 * ROUNDS - 1)

    @pytest.mark.parametrize("predicted", [False, True])
    def test_every_arm_of_a_batch_has_its_state_checked(self, make, predicted):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=1))
        self.play(model)
        arms = model.predict(CONTEXTS) if predicted else list(np.resize(ARMS, ROUNDS))
        model._imp.arm_to_model[next(arm for arm in arms if arm != arms[-1])].Xty[0] += 1e-4
        model.partial_fit(arms, PAYOFFS[:, 0], CONTEXTS)
        assert "logged_b" in violated(model.audit(diagnose=False))
        assert predicted or "logged_b" in violated(lc.audit(model.trace(), diagnose=False))

    @pytest.mark.parametrize(("lam", "status"), [(1, "pass"), (0.1, "fail")])
    def test_a_prediction_in_float32_is_judged(self, make, lam, status):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=lam))
        model.fit(ARMS[:1], [1.0], CONTEXTS[:1])
        for context in CONTEXTS[:, None] / 3:
            model.partial_fit([model.predict(context.astype(np.float32))], [0.5], context)
        report = model.audit(diagnose=False)
        assert (report.status, report.choices.judged, report.trace.settings.dtype) == (status, ROUNDS, "float32")

    @pytest.mark.parametrize(("wrong", "status"), [(None, "pass"), (10, "fail")])
    def test_a_sliding_window_is_many_runs(self, make, wrong, status):
        model, played = lc.adapters.wrap(make(alpha=0.7, l2_lambda=1)), ARMS * 2
        for t in range(6, 20):
            model.fit(played[-6:], PAYOFFS[t - 6 : t, 0], CONTEXTS[t - 6 : t])
            model._imp.arm_to_model["red"].beta += t == wrong
            played = [*played, model.predict(CONTEXTS[[t]])]
        assert model.audit(diagnose=False).status == status
        last = lc.audit(model.trace())
        assert last.status == "inconclusive"
        assert "1 of the model's 14 predictions" in last.summary

    def test_a_fit_on_other_data_erases_no_fault(self, make):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=0.5))
        self.play(model, warm=1)
        model.fit(ARMS, [1, 2, 3], CONTEXTS[10:13])
        assert "logged_scores" in violated(model.audit(diagnose=False))

    def test_the_wrapper_passes_for_the_model(self, make):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=1))
        self.play(model)
        assert isinstance(model, type(make()))
        assert pickle.loads(pickle.dumps(model)).trace().digest() == copy.deepcopy(model).trace().digest()

    def test_damage_to_the_model_is_found(self, make):
        model = lc.adapters.wrap(make(alpha=0.7, l2_lambda=1))
        self.play(model)
        model._imp.arm_to_model["red"].Xty[0] += 1e-4
        model.partial_fit(["red"], [1.0], CONTEXTS[:1])
        assert violated(model.audit()) == {"logged_b", "logged_theta"}

    def test_thompson_sampling_has_its_state_checked(self, make):
        model = lc.adapters.wrap(make("LinTS", alpha=0.7, l2_lambda=0.5))
        assert self.play(model) == self.play(make("LinTS", alpha=0.7, l2_lambda=0.5))
        assert assert_sound(model, "logged_W")["choice"].verdict == "skipped"

    def test_refusals(self, make):
        broken, moved = make(), make()
        self.play(broken)
        broken._imp.arm_to_model["red"].A *= -1
        del moved._imp.arm_to_model["red"].A
        for model, message in [
            (broken, "not positive definite"),
            (moved, r"in mabwiser 2\..* has no `A`"),
            (make(scale=True), "scale=False"),
            (make("UCB1"), "wrap a MAB with LinUCB"),
        ]:
            with pytest.raises(lc.InputError, match=message):
                lc.adapters.wrap(model)
        with pytest.raises(lc.InputError, match="no round has been recorded"):
            lc.adapters.wrap(make()).audit()
        with pytest.raises(lc.InputError, match="delay follows from the model"):
            lc.adapters.wrap(make(), delay=3)

    def test_a_declared_lam_is_held_against_the_model(self, make):
        self.play(model := lc.adapters.wrap(make(l2_lambda=1), lam=2))
        assert "logged_V" in violated(model.audit(diagnose=False))


class TestContextualbandits:
    @pytest.fixture
    def make(self, library):
        return partial(library("contextualbandits.online").LinUCB, ARMS, alpha=0.7, lambda_=0.5, random_state=1)

    def play(self, model, warm=0):
        if warm:
            model.fit(CONTEXTS[:warm], np.resize(ARMS, warm), PAYOFFS[:warm, 0])
        played = []
        for t in range(warm, ROUNDS):
            arm = model.predict(CONTEXTS[t])
            assert model.partial_fit(CONTEXTS[t], arm, np.array([reward(t, arm[0])])) is model
            played += arm.tolist()
        return played

    @pytest.mark.parametrize(
        ("options", "warm"),
        [
            ({"fit_intercept": False}, 0),
            ({"fit_intercept": False, "use_float": False, "method": "chol"}, 0),
            ({}, 3),
            ({"use_float": False}, 3),
        ],
    )
    def test_is_linucb_without_an_intercept_or_after_one_row_an_arm(self, make, options, warm):
        model = lc.adapters.wrap(make(**options))
        assert self.play(model, warm) == self.play(make(**options), warm)
        report = assert_sound(model, "choice", "logged_scores", "logged_W", "logged_theta", judged=ROUNDS - warm)
        assert report.trace.settings.dtype == ("float32" if options.get("use_float", True) else "float64")

    @pytest.mark.parametrize(
        ("options", "warm", "cause"),
        [
            ({}, 0, "untrained_arm"),
            ({"method": "chol"}, 3, "intercept_unregularised"),
            ({}, 12, "intercept_unregularised"),
        ],
    )
    def test_departs_with_an_intercept(self, make, options, warm, cause):
        model = lc.adapters.wrap(make(**options))
        self.play(model, warm)
        report = model.audit()
        assert "logged_scores" in violated(report)
        assert cause in causes(report)

    def test_a_second_fit_does_not_start_afresh(self, make):
        model = lc.adapters.wrap(make(fit_intercept=False))
        for rows in (6, 9):
            model.fit(CONTEXTS[:rows], np.resize(ARMS, rows), PAYOFFS[:rows, 0])
        model.fit(CONTEXTS[:0], np.resize(ARMS, 0), PAYOFFS[:0, 0])
        report = assert_sound(model, "logged_W", "logged_theta")
        assert report.rounds == 15
        assert "second fit" in report.notes[0]

    def test_top_n_and_changing_arms(self, make):
        model = lc.adapters.wrap(make(fit_intercept=False))
        self.play(model, 3)
        model = model.add_arm("grey").drop_arm(ARMS[0])
        for context in CONTEXTS[:, None]:
            model.partial_fit(context, model.topN(context, 2)[:, 0], np.ones(1))
        assert_sound(model, "choice", "logged_W", judged=2 * ROUNDS - 3)

    def test_tie_noise_on_tiny_features_is_no_fault(self, make):
        model = lc.adapters.wrap(make(fit_intercept=False, use_float=False))
        for context in CONTEXTS[:9, None] * 1e-5:
            model.partial_fit(context, model.predict(context), np.ones(1))
        assert_sound(model, "choice", "logged_scores", judged=9)

    @pytest.mark.parametrize(("warm", "dtype"), [(0, "float32"), (3, "float64")])
    def test_float32_contexts_matter_to_a_float64_model_only_while_an_arm_has_no_data(self, make, warm, dtype):
        model = lc.adapters.wrap(make(fit_intercept=False, use_float=False))
        contexts = CONTEXTS.astype(np.float32)
        model.fit(contexts[:warm], np.resize(ARMS, warm), PAYOFFS[:warm, 0])
        for context in contexts[:, None]:
            model.partial_fit(context, model.predict(context), np.ones(1))
        assert assert_sound(model, "choice", "logged_scores", judged=ROUNDS).trace.settings.dtype == dtype

    @pytest.mark.usefixtures("eager_threads")
    def test_threads_share_a_model(self, make):
        model = lc.adapters.wrap(make(fit_intercept=False, use_float=False, njobs=1))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda x: model.partial_fit(x, model.predict(x), x[:, 0]), CONTEXTS[:, None]))
        assert_sound(model, "choice", "logged_scores", "logged_W", judged=ROUNDS)

    @pytest.mark.parametrize("options", [{}, {"output_score": True}, {"output_all_scores": True}, {"exploit": True}])
    def test_predict_returns_what_the_library_does(self, make, options):
        found = []
        for model in (make(), lc.adapters.wrap(make())):
            self.play(model, 38)
            found.append(model.predict(pd.DataFrame(CONTEXTS), **options))
        np.testing.assert_equal(*found)

    def test_driven(self, library):
        library("contextualbandits")
        from linucb_check.adapters.contextualbandits import Learner

        assert driven(Learner, intercept="last") == {"untrained_arm"}
        lc.testing.check_implementation(partial(Learner, fit_intercept=False), model="disjoint", scenarios="untrained")


class TestRiver:
    @pytest.fixture
    def make(self, library):
        return partial(library("river.bandit").LinUCBDisjoint, alpha=1.5, beta=2, seed=0)

    def play(self, model, sparse=False):
        played = []
        for t, row in enumerate(CONTEXTS):
            context = {name: x for name, x in zip("abcd", row, strict=True) if not sparse or x > 0 or name == "c"}
            played.append(model.pull(ARMS[t % 3 :] + ARMS[: t % 3], context=context))
            model.update(played[-1], context, reward(t, played[-1]))
        return played

    @pytest.mark.parametrize("sparse", [False, True])
    def test_state_is_right_and_the_bonus_is_not(self, make, sparse):
        model = lc.adapters.wrap(make())
        assert self.play(model, sparse) == self.play(make(), sparse)
        report = lc.testing.assert_trace(model, ["logged_W", "logged_theta"])
        assert (report.trace.settings.lam, report.trace.settings.alpha) == (0.75, 2**-0.5)
        assert violated(report) == {"choice"}
        assert any("√(1 + aᵀWa)" in note for note in report.notes)

    def test_burn_in_is_not_judged(self, make):
        if make(burn_in=2).burn_in != 2:
            pytest.skip("before 0.28, river takes burn_in for its reward scaler")
        model = lc.adapters.wrap(make(burn_in=2))
        self.play(model)
        assert model.audit()["choice"].rounds_judged == ROUNDS - 6

    def test_driven(self, library):
        library("river")
        from linucb_check.adapters.river import Learner

        assert driven(Learner) == {"bonus_plus_noise"}


class TestCoba:
    @pytest.mark.parametrize("with_context", [True, False])
    def test_is_linucb(self, library, with_context):
        model = lc.adapters.wrap(library("coba").LinUCBLearner(alpha=0.7))
        actions = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
        for t, row in enumerate(CONTEXTS.tolist()):
            context = row if with_context else None
            action, probability = model.predict(context, actions) if t % 10 else (actions[0], 1)
            model.learn(context, action, PAYOFFS[t, actions.index(action)], probability)
        assert_sound(model, "choice", "logged_W", "logged_theta", judged=36)
        assert model.trace().digest() == copy.copy(model).trace().digest()

    @pytest.mark.parametrize("evaluator", ["SequentialCB", "RejectionCB"])
    @pytest.mark.parametrize(("pmf", "status"), [(None, "pass"), ([0, 0, 1], "fail"), ([1 / 3] * 3, "fail")])
    def test_an_off_policy_evaluator_has_its_choices_judged(self, library, evaluator, pmf, status):
        coba = library("coba")

        class Learner(coba.LinUCBLearner):
            def _pmf(self, context, actions):
                own = super()._pmf(context, actions)
                return pmf or own

        log = coba.Environments.from_linear_synthetic(ROUNDS, n_actions=3).logged(coba.RandomLearner())
        options = {"learn": "off", "eval": "ips"} if evaluator == "SequentialCB" else {}
        model = lc.adapters.wrap(Learner())
        coba.Experiment(log, model, getattr(coba, evaluator)(record=["reward"], **options)).run(quiet=True)
        report = model.audit(diagnose=False)
        assert (report.status, report["choice"].rounds_judged) == (status, ROUNDS)

    @pytest.mark.usefixtures("eager_threads")
    def test_threads_share_a_model(self, library):
        model, rng = lc.adapters.wrap(library("coba").LinUCBLearner()), np.random.default_rng(0)
        actions = rng.normal(size=(3, 2)).tolist()

        def serve(context):
            action, probability = model.predict(context, actions)
            model.learn(context, action, context[0] * action[0], probability)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(serve, rng.normal(size=(500, 2)).tolist()))
        assert_sound(model, "choice", "logged_W", "logged_theta", judged=500)

    def test_driven(self, library):
        library("coba")
        from linucb_check.adapters.coba import Learner

        assert "choice" in lc.testing.check_implementation(Learner).checked


class TestBayesianbandits:
    @pytest.fixture
    def bb(self, library):
        return library("bayesianbandits")

    def agent(self, bb, **options):
        arms = [bb.Arm(name, learner=bb.NormalRegressor(alpha=1.5, beta=2, **options)) for name in ARMS]
        return bb.ContextualAgent(arms, bb.UpperConfidenceBound(), random_seed=0)

    def play(self, agent):
        for t in range(ROUNDS - 4):
            (arm,) = agent.pull(CONTEXTS[[t]])
            agent.update(CONTEXTS[[t]], np.array([reward(t, arm)]))
        first = agent.arms[0].action_token
        agent.select_for_update(first).update(CONTEXTS[-4:], PAYOFFS[-4:, 0], np.arange(1.0, 5))

    def test_state_is_ridge_regression(self, bb):
        agent = lc.adapters.wrap(self.agent(bb))
        self.play(agent)
        report = assert_sound(agent, "logged_V", "logged_theta")
        assert (report.rounds, report.trace.settings.lam, report["choice"].verdict) == (ROUNDS, 0.75, "skipped")
        assert "has no LinUCB" in report.notes[0]

    def test_shared_learner(self, bb):
        def featurize(X, tokens):
            return np.stack([X * (1 + ARMS.index(token)) for token in tokens], axis=-1)

        learner, featurizer = bb.NormalRegressor(alpha=1.5, beta=2), bb.FunctionArmFeaturizer(featurize)
        agent = bb.LipschitzContextualAgent([bb.Arm(a) for a in ARMS], bb.ThompsonSampling(), featurizer, learner)
        self.play(agent := lc.adapters.wrap(agent))
        assert assert_sound(agent, "logged_V", "logged_theta").dimension == 4

    def test_refusals(self, bb):
        sifting = self.agent(bb, forgetting=bb.SiftForgetting(0.9))
        other = bb.ContextualAgent([bb.Arm(0, learner=bb.NormalInverseGammaRegressor())], bb.ThompsonSampling())
        for model, message in [(sifting, "some directions"), (other, "plain NormalRegressor")]:
            with pytest.raises(lc.InputError, match=message):
                lc.adapters.wrap(model)
        agent = lc.adapters.wrap(self.agent(bb))
        with pytest.raises(lc.InputError, match="plain NormalRegressor"):
            agent.add_arm(other.arms[0])
        agent.arm_to_update.learner = bb.NormalRegressor(alpha=1, beta=1)
        with pytest.raises(lc.InputError, match="is new"):
            agent.update(CONTEXTS[:1], np.ones(1))


def test_other_objects_are_refused():
    with pytest.raises(lc.InputError, match=r"no adapter for a dict.*Recorder"):
        lc.adapters.wrap({})
