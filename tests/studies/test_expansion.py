import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, choice, grid, log_uniform, uniform, variants
from jaxrl.studies.study import load_study


def points(overrides=None, **config):
    return load_study({"algo": "sac", **config}, overrides or {}).points


def test_grids_cross_and_lists_are_never_swept():
    found = points(env_name=grid("a-b", "c-d"), tau=grid(0.1, 0.2), hidden_dims=[64, 64])
    assert [(x.method, x.task) for x in found] == [
        ("tau=0.1", "a-b"),
        ("tau=0.2", "a-b"),
        ("tau=0.1", "c-d"),
        ("tau=0.2", "c-d"),
    ]
    assert found[1].config.hyperparameters == {"tau": 0.2, "hidden_dims": [64, 64]}


def test_seeds_are_runs_and_environment_arguments_are_tasks():
    first, second = points(seed=grid(3, 7), env_kwargs={"g": grid(5, 10), "m": 1})
    assert (first.method, first.task, first.config.settings.all_seeds) == (
        "sac",
        "cheetah-run, g=5",
        (3, 7),
    )
    assert second.config.settings.env_kwargs == {"g": 10, "m": 1}


def test_variants_set_keys_together_and_the_command_line_wins():
    config = {
        "method": variants(
            slow={"tau": grid(0.001, 0.002), "discount": 0.5}, td3={"algo": "td3", "tau": 0.5}
        ),
        "task": variants(hop={"env_name": "hopper-hop", "action_repeat": 2}),
    }
    assert [x.name for x in points(**config)] == [
        "slow, tau=0.001 on hop",
        "slow, tau=0.002 on hop",
        "td3 on hop",
    ]
    chosen = points({"method": "td3", "tau": "grid(0.3, 0.4)"}, **config)
    assert [(x.config.algo, x.config.hyperparameters) for x in chosen] == [
        ("td3", {"tau": 0.3}),
        ("td3", {"tau": 0.4}),
    ]


def test_variants_are_methods_unless_all_set_a_task():
    arms = variants(plain={}, heavy={"env_kwargs": {"g": 20}})
    assert [x.name for x in points(arm=arms)] == ["plain on cheetah-run", "heavy on cheetah-run"]


@pytest.mark.parametrize("config", [{"seed": grid(1, 2)}, {"m": variants(a={"num_seeds": 9})}])
def test_seeds_on_the_command_line_win(config):
    assert points({"seeds": "7"}, **config)[0].config.settings.all_seeds == (7,)


def test_draws_are_seeded_shared_by_tasks_and_kept_when_the_search_grows():
    def taus(**config):
        return [x.values["tau"] for x in points(tau=uniform(0, 1), **config)]

    three = taus(draws=3)
    assert len(set(three)) == 3
    assert taus(draws=5, discount=choice(0.5, 0.9))[:3] == three
    assert taus(draws=3, env_name=grid("a-b", "c-d")) == three + three
    assert not set(taus(draws=3, search_seed=1)) & set(three)
    assert uniform(0, 1).draw(0, "tau", 0) == three[0] == pytest.approx(0.124106, abs=1e-9)


def test_draws_follow_their_distributions():
    def counts(sweep, **options):
        return np.histogram([sweep.draw(0, "x", n) for n in range(3000)], **options)[0]

    np.testing.assert_allclose(counts(uniform(2, 5), bins=[2, 3, 4, 5]), 1000, atol=90)
    np.testing.assert_allclose(counts(log_uniform(1, 1e3), bins=[1, 10, 100, 1e3]), 1000, atol=90)
    np.testing.assert_allclose(counts(choice(0, 1, 2), bins=3), 1000, atol=90)


def test_sweeps_and_overrides_reach_into_interventions_and_networks():
    every = points(
        {"interventions.redo.threshold": "grid(0.1, 0.2)"},
        m=variants(own={"interventions": {"redo": {"samples": 8}}}),
        critic_network=choice({"norm": "layer"}),
        draws=1,
    )
    assert [x.config.settings.interventions for x in every] == [
        {"redo": {"samples": 8, "threshold": x}} for x in (0.1, 0.2)
    ]
    assert every[0].config.hyperparameters["critic_network"] == {"norm": "layer"}


def test_the_published_search_draws_weight_and_threshold_together():
    study = load_study("offline_search", {"dataset": "data.npz", "method": "cql", "draws": 100})
    drawn = {
        (x.values["conservative_weight"], x.values["lagrange_threshold"]) for x in study.points
    }
    assert {(w, t and round(w * t)) for w, t in drawn} == {
        (w, t) for w in (5, 10) for t in (None, 2, 5, 10)
    }
    assert {x.search for x in study.points} == {"cql"}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *[("resets_study", 90), ("resets_study_small", 4), ("offline_search_small", 10)],
        *[("primacy_bias", 3), ("recipes_small", 6), ("cheetah_experts", 24)],
    ],
)
def test_packaged_studies_expand(name, count):
    study = load_study(name, {})
    assert (len(study.points), study.folder.parts[-2:]) == (count, ("runs", name))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: grid([1, 2]), "one by one"),
        (lambda: grid(choice(1, 2), 3), "another sweep"),
        (lambda: log_uniform(0, 1), "above 0"),
        (lambda: log_uniform(1, None), "two rising numbers"),
        (lambda: uniform("0", 1), "higher number"),
        (lambda: points(tau=uniform(0, 1)), "Say how often"),
        (lambda: points(tau=grid(0.1), both=choice({"tau": 0.5}), draws=1), "two sweeps"),
        (lambda: points(draws=3), "to draw from"),
        (lambda: points(tau=grid(0.1, 0.1)), "Two points would both be tau=0.1"),
        (lambda: points(batch_size=grid(8, 0)), "In batch_size=0: .*1 or more"),
        (lambda: points(save_dir=grid("a", "b")), "cannot be swept"),
        (lambda: points(seed=choice(1, 2), draws=2), "only as a grid"),
        (lambda: points({"env_name": "grid(a, b)"}), "quotes around text"),
        (lambda: points({"m": "two"}, m=variants(one={})), "Choose from: one"),
        (lambda: jaxrl.train("resets_study"), "is a sweep. Run this config with `jaxrl study`"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(UserError, match=message):
        make()


def test_a_cluster_on_the_command_line_wins_over_the_files():
    slurm, dask = {"slurm": {"partition": "p"}}, {"scheduler": "tcp://127.0.0.1:1"}
    cases = [({}, {}), (slurm, {}), (dask, {}), (slurm, dask), (dask, slurm)]
    chosen = [load_study({"algo": "sac", **x}, flags).settings.executor for x, flags in cases]
    assert chosen == ["local", "slurm", "dask", "dask", "slurm"]
