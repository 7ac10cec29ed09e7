"""Trains many features at once. Each must take effect, and the run must resume bit for bit."""

import numpy as np
import pytest

import jaxrl
from jaxrl.callbacks import Progress
from jaxrl.storage.folder import ResultFolder
from jaxrl.studies.running import launch_study
from jaxrl.studies.study import load_study
from jaxrl.training import timed_loop
from tests.pairs import signs
from tests.pairs.features import BRANCH_STEP, COMBINATIONS, LAST_STEP, QUICK, SWITCH_STEP, config_of
from tests.support import assert_same_outcome

HERE = {"workers": 0, "tqdm": False}
STOPS = (SWITCH_STEP, 95, LAST_STEP)
DOOMED_STEP = 104  # in a sequence's second task, after the ring has wrapped
USES = {}


@pytest.mark.parametrize(
    "names",
    [
        *QUICK,
        *(pytest.param(x, id=name, marks=pytest.mark.slow) for name, x in COMBINATIONS.items()),
    ],
)
def test_features_work_together(names, tmp_path, monkeypatch, capsys, request):
    for name in ("COLLECTING_SECONDS", "LEARNING_SECONDS"):
        monkeypatch.setattr(timed_loop, name, 0.05)
    names = set(names.split())
    if "normalize_and_project" in names and names & {"sr_spr", "bbf"}:
        # They take the maximum of an added LayerNorm, which meets the NaN of tests/compiler.py.
        request.getfixturevalue("optimised")
    run = signs.Trained(names, config_of(names, tmp_path), tmp_path / "straight")
    signs.check(run)
    for stop in STOPS:
        jaxrl.train(run.config, save_dir=tmp_path / "resumed", max_steps=stop, **HERE)
    assert_same_outcome(run.folder, tmp_path / "resumed")
    for name in sorted(USES.keys() & names):
        USES[name](run, tmp_path / name, capsys)


def use(function):
    USES[function.__name__] = function
    return function


def branch_of(run):
    return {"branch_from": run.folder, "branch_step": BRANCH_STEP}


def with_option(config, intervention, **options):
    """Returns the changes to a config that set options of one of its interventions."""
    entries = config["interventions"]
    return {"interventions": entries | {intervention: entries[intervention] | options}}


def neighbour_of(run):
    """Returns changes to the config with which it still shares a stack."""
    changes = {"tau": 0.05}
    if not run.names & {"sequence", "jax_env", "prefill", "offline"}:
        changes["env_kwargs"] = run.config.get("env_kwargs", {}) | {"length": 5}
    if "resets" in run.names:
        changes |= with_option(run.config, "reset", every_steps=30)
    return changes


def study_of(run, neighbour, **changes):
    return run.config | HERE | changes | {"point": jaxrl.variants(first={}, second=neighbour)}


def run_in_one_stack(study, folder):
    """Runs a study whose two points must share a stack. Returns each method's folder."""
    events = []
    runs = launch_study(load_study(study, {"save_dir": folder}), events.append)
    assert any(len(set(x.labels)) == 2 for x in events if isinstance(x, Progress))
    return {x.point.method: folder / x.point.path for x in runs}


@use
def mixed_stack(run, folder, capsys):
    neighbour = neighbour_of(run)
    alone = {"first": run.folder, "second": folder / "alone"}
    jaxrl.train(run.config | neighbour, save_dir=alone["second"], **HERE)
    for stop in (SWITCH_STEP, LAST_STEP):
        points = run_in_one_stack(study_of(run, neighbour, max_steps=stop), folder / "study")
    for name in alone:
        assert_same_outcome(alone[name], points[name])
    if "branch" in run.names:
        branches = {"branches": jaxrl.variants(same={}), "branch_step": BRANCH_STEP}
        points = run_in_one_stack(study_of(run, neighbour, **branches), folder / "study")
        for name in alone:
            assert_same_outcome(alone[name], points[f"{name}, same"])


@use
def branch(run, folder, capsys):
    jaxrl.train(save_dir=folder / "same", **branch_of(run), **HERE)
    assert_same_outcome(run.folder, folder / "same")
    parts = "networks" if "offline" in run.names else "buffer"
    results = jaxrl.train(save_dir=folder / "part", branch_parts=parts, **branch_of(run), **HERE)
    assert results.runs[0].series("critic_loss")[LAST_STEP] > 0


@use
def dry_run(run, folder, capsys):
    cost = jaxrl.estimate_cost(run.config, save_dir=folder, **HERE)
    written = sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file())
    assert (cost.runs, cost.disk_bytes) == (2, pytest.approx(written, rel=0.25))
    if "branch" in run.names:
        assert jaxrl.estimate_cost(save_dir=folder, **branch_of(run), **HERE).runs == 2
    if "mixed_stack" in run.names:
        jaxrl.run_study(study_of(run, neighbour_of(run)), save_dir=folder, dry_run=True)
        assert "for 4 runs in 1 job" in capsys.readouterr().out
    if "divergence" in run.names:
        doomed = run.config | with_option(run.config, "witness", doomed_step=0)
        with pytest.raises(jaxrl.UserError, match="failed while it was timed"):
            jaxrl.estimate_cost(doomed, save_dir=folder, **HERE)
    assert not folder.exists()


@use
def divergence(run, folder, capsys):
    doom = with_option(run.config, "witness", doomed_step=DOOMED_STEP)
    if "mixed_stack" in run.names:
        points = run_in_one_stack(study_of(run, doom), folder / "study")
        assert_same_outcome(run.folder, points["first"])
        assert_explained(points["second"])
    start = branch_of(run) if "branch" in run.names else run.config
    jaxrl.train(start | doom, save_dir=folder / "alone", **HERE)
    assert_explained(folder / "alone")
    jaxrl.debug_run(folder / "alone", 0)
    assert "jnp.sqrt(self.doomed_step" in capsys.readouterr().out
    assert jaxrl.load_run(folder / "alone", 0).step == BRANCH_STEP


def assert_explained(folder):
    failure = ResultFolder(folder).run(0).failure()
    assert failure.divergence, failure.reason
    facts = [failure.divergence[key] for key in ("source", "step", "net", "quantity")]
    assert facts == ["update", DOOMED_STEP, "critic", "weights"]


@use
def export(run, folder, capsys):
    exported = jaxrl.export_policy(run.saved.policy, folder.with_suffix(".safetensors"))
    observations = run.saved.sample(8).observations
    actions = run.saved.policy(observations)
    assert len(actions) == 8
    np.testing.assert_array_equal(jaxrl.load_policy(exported)(observations), actions)
    assert np.isfinite(run.saved.q(observations, actions)).all()
