import json
import subprocess
import sys

import numpy as np
import pytest

import jaxrl
from jaxrl.envs import control_suite
from jaxrl.streams import Stream, stream_seed
from tests.support import ROOT, cut_in_half, train


@pytest.mark.slow
def test_the_policy_earns_the_logged_return_in_the_raw_environment(folder):
    results = train(folder, env_name="reacher-easy", max_steps=10, eval_interval=10)
    policy, env, returns = jaxrl.load_policy(folder, 1), control_suite.load("reacher-easy"), []
    for episode in range(2):
        env.task.random.seed(stream_seed(1, Stream.EVALUATION_EPISODES, 10, episode))
        steps = [env.reset()]
        while not steps[-1].last():
            steps.append(env.step(policy(steps[-1].observation)))
        returns.append(sum(step.reward for step in steps[1:]))
    assert results.returns[1, 0] == pytest.approx(np.mean(returns), abs=1)

    batch = {key: np.stack([x.observation[key] for x in steps]) for key in steps[0].observation}
    np.testing.assert_allclose(policy(batch)[-1], policy(steps[-1].observation), atol=1e-6)
    np.testing.assert_array_equal(policy(np.hstack(list(batch.values()))), policy(batch))
    with pytest.raises(jaxrl.UserError, match=r"takes observations of.*to_target"):
        policy(np.zeros(5))


def test_loading_needs_no_simulator(folder):
    train(folder, max_steps=10)
    script = (
        f"import sys, jaxrl; print(jaxrl.load_policy({str(folder)!r}, 0)([0.1, 0.2]).tolist());"
        "assert not {'gymnasium', 'dm_control', 'mujoco'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)
    assert json.loads(output) == jaxrl.load_policy(folder, 0)([0.1, 0.2]).tolist()


def test_kept_checkpoints_outlive_the_newest_two(folder):
    train(folder, checkpoint_freq=20, keep_interval=130)
    assert jaxrl.load_policy(folder, 0, step=130).step == 130
    with pytest.raises(jaxrl.UserError, match=r"only \[130, 260, 280, 300\]"):
        jaxrl.load_policy(folder, 0, step=100)


def test_damage_is_reported(folder):
    train(folder)
    cut_in_half(folder / "seed_0/checkpoints/step_000000300.safetensors")
    with pytest.warns(UserWarning, match="damaged"):
        assert jaxrl.load_policy(folder, 0).step == 200
    with pytest.raises(jaxrl.UserError, match="no seed 7, only seeds 0, 1"):
        jaxrl.load_policy(folder, 7)


def test_code_inside_a_folder_is_not_run(folder, monkeypatch):
    train(folder, max_steps=10)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"algo": "bundled:Agent"}))
    (folder / "bundled.py").write_text("raise SystemExit")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(jaxrl.UserError, match="runs none of its code"):
        jaxrl.load_policy(".", 0)
