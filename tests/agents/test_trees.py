"""Every agent takes trees of observations, with images or without."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import Spec, UserError
from jaxrl.agents import AGENTS, BC, SAC, make_agent
from jaxrl.callbacks import Logged
from jaxrl.config import load_config
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.observations import require_suited_observations
from jaxrl.launch.suitability import in_agents_form
from jaxrl.launch.value_watch import ValueWatch
from jaxrl.networks import DeterministicActor, Net, Trunk
from jaxrl.networks.trees import for_each_action, rows_of
from jaxrl.testing.problem import aim, picture_of
from jaxrl.training.named_arrays import same_form
from jaxrl.types import ObservationPart
from jaxrl.types.frames import Frames

KEY = jax.random.key(0)
IMAGE = (ObservationPart((), (6, 6, 1)),)
MIXED = (ObservationPart(("state",), (2, 3)), ObservationPart(("camera",), (6, 6, 1)))
NO_IMAGE = (*MIXED[:1], ObservationPart(("gear",), (), (0, 3)), ObservationPart(("age",), ()))
ENCODER = {"encoder": {"channels": (2,), "features": 3}}
ON_ANYTHING = [k for k, cls in AGENTS.items() if not (cls.needs_pixels or cls.needs_family)]


def spec_of(parts, discrete=False):
    spec = Spec.discrete(parts, 2) if discrete else Spec.create(parts, [-1, -1], [1, 1])
    images = tuple(place for place, part in enumerate(parts) if len(part.shape) == 3)
    return dataclasses.replace(spec, frames=Frames(2 if images else 1, images))


def random_observations(spec, rows=4):
    rng, blank = np.random.default_rng(0), spec.blank_batch(rows).observations
    return jax.tree.map(lambda x: rng.uniform(0, 255, x.shape).astype(x.dtype), blank)


def shallow(algo, options):
    """Returns the agent with its own kinds of network, but one layer or block in each."""
    fields, options = AGENTS[algo]().as_dict(), options | {"hidden_dims": (4,)}
    few = {"num_critics": 2, "flow_steps": 2, "behavior_hidden_dims": (4,)}
    few = {k: x for k, x in few.items() if k in fields}
    return make_agent(algo, few | {k: options for k in fields if k.endswith("_network")})


@pytest.mark.parametrize(
    ("algo", "parts"), [*((algo, MIXED) for algo in ON_ANYTHING), ("fql", NO_IMAGE), ("crr", IMAGE)]
)
def test_each_agent_acts_on_trees_and_learns_from_them(algo, parts):
    agent = with_traced_floats(shallow(algo, {} if parts is NO_IMAGE else ENCODER))
    spec = spec_of(parts, agent.discrete)
    batch = in_agents_form(spec.blank_batch(32), agent)  # enough for CQL to work in pieces

    def everything():
        state, one = agent.init(KEY, spec), rows_of(batch.observations, 0)
        assert agent.act(state, batch.observations).shape == (32, 2)
        assert agent.explore(state, one, KEY).shape == (2,)
        updated, metrics = agent.update(state, batch, KEY, 0)
        assert same_form(state, updated)
        assert {jnp.shape(x) for x in metrics.values()} == {()}

    jax.eval_shape(everything)


class Itself(nn.Module):
    def __call__(self, x):
        return x


class Whole(nn.Module):
    takes_tree = True

    def __call__(self, observations, actions):
        return observations, actions


class Holder(nn.Module):
    trunk: Trunk

    @nn.compact
    def __call__(self, *inputs):
        return self.trunk(*inputs)


def holder(spec, module=Itself, **options):
    return Holder(SAC().trunk({"kind": f"{__name__}:{module.__name__}", **options}, spec))


def test_a_tree_without_images_becomes_the_vector_that_it_would_be_without_frames():
    spec = spec_of(NO_IMAGE)
    raw = {"state": np.arange(12).reshape(2, 2, 3), "gear": np.array([2, 0]), "age": [1, 5]}
    inputs = holder(spec).apply({}, spec.normalize(spec.flatten(raw)))
    np.testing.assert_array_equal(inputs, dataclasses.replace(spec, frames=None).flatten(raw))


def test_an_image_is_encoded_and_then_come_the_other_leaves_and_the_action():
    spec, actions = spec_of(MIXED), np.ones((4, 2), np.float32)
    module = holder(spec, encoder={"channels": (3,), "kernel_size": 1, "features": 5})
    seen = random_observations(spec)
    inputs, variables = jax.jit(module.init_with_output)(KEY, seen, actions)
    weights = jax.device_get(variables["params"]["encoder"]["camera"])
    x = (seen["camera"][:, ::2, ::2] / 255 - 0.5) @ weights["conv_0"]["kernel"][0, 0]
    x = x.clip(0).reshape(4, -1) @ weights["features"]["kernel"]
    x = np.tanh((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6))
    expected = np.hstack([x, seen["state"].reshape(4, 6), actions])
    np.testing.assert_allclose(inputs, expected, atol=1e-3)

    many = np.ones((4, 7, 2), np.float32)
    once = for_each_action(seen, 7, axis=1)
    assert once["camera"].shape == (4, 1, 6, 6, 2)
    tiled = jax.jit(module.apply)(variables, once, many)
    np.testing.assert_allclose(tiled, expected[:, None].repeat(7, 1), atol=1e-3)


@pytest.mark.parametrize("parts", [IMAGE, MIXED, NO_IMAGE])
def test_features_from_an_agents_own_encoder_pass_as_they_are(parts):
    features = np.arange(10.0).reshape(2, 5)
    np.testing.assert_array_equal(holder(spec_of(parts)).apply({}, features), features)


def test_a_module_may_ask_for_the_tree_itself():
    spec = spec_of(MIXED)
    seen, actions = random_observations(spec), np.ones((3, 4, 2))
    tree, given = holder(spec, Whole).apply({}, for_each_action(seen, 3), actions)
    assert given is actions
    assert tree["camera"].dtype == np.uint8
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, [y] * 3), tree, seen)


def test_random_shift_moves_each_image_by_a_draw_of_its_own_and_nothing_else():
    spec = spec_of(MIXED)
    seen = random_observations(spec, 16)
    batch = spec.blank_batch(16)._replace(observations=seen, next_observations=seen)
    assert SAC().augment_drawn_batch(batch, KEY) is batch
    shifted = jax.device_get(jax.jit(SAC(random_shift=1).augment_drawn_batch)(batch, KEY))
    padded = np.pad(seen["camera"], ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    crops = np.stack([padded[:, i : i + 6, j : j + 6] for i in range(3) for j in range(3)])
    matches = [(crops == shifted[field]["camera"]).all((2, 3, 4)) for field in (0, 5)]
    assert all(x.any(0).all() and x.any(1).sum() > 4 for x in matches)
    assert (matches[0] != matches[1]).any()
    np.testing.assert_array_equal(shifted.observations["state"], seen["state"])


class OwnTrunk(BC):
    """Written before there were images."""

    def init(self, key, spec):
        actor = DeterministicActor(Trunk.create("mlp", (4,)), spec.action_dim)
        return {"actor": Net.create(actor, self.make_optimizer(1), key, spec.blank_transition()[0])}


class Noisy(BC):
    def actor_loss(self, state, batch):
        return (state["actor"](batch.observations + 0.1) ** 2).mean(), {}


VECTORS = Spec.create(3, [-1, -1], [1, 1])


@pytest.mark.parametrize(
    ("agent", "spec", "message"),
    [
        (AGENTS["drq"](), VECTORS, "learns only from images"),
        (AGENTS["bbf"](), spec_of(NO_IMAGE), "learns only from images"),
        (SAC(random_shift=4), VECTORS, "random_shift moves images"),
        (AGENTS["simba_v2"](), spec_of(IMAGE), "observation_normalizer=None"),
        (BC(actor_network={"standardize": True}), spec_of(NO_IMAGE), "standardize"),
        (BC(actor_network="conv"), spec_of(IMAGE), "has convolutions in front"),
        (BC(actor_network=ENCODER), spec_of(NO_IMAGE), "gets no images"),
        (BC(actor_network={"encoder": {"chanels": 3}}), spec_of(IMAGE), "Did you mean 'channels'"),
        (BC(actor_network={"encoder": 3}), spec_of(IMAGE), "encoder cannot be 3"),
        (OwnTrunk(), spec_of(MIXED), r"(?s)fails in `init`.*uint8\[6, 6, 2\].*flat vectors"),
        (OwnTrunk(), spec_of(IMAGE), r"fails in `act`.*shape \(8, 6, 6, 2\)"),
        (Noisy(actor_network=ENCODER), spec_of(MIXED), "fails in `update`"),
    ],
)
def test_mistakes_are_named_before_training(agent, spec, message):
    with pytest.raises(UserError, match=message):
        require_suited_observations("it", agent, spec)


def test_a_module_that_takes_a_tree_is_refused_vectors():
    with pytest.raises(UserError, match="--keep_structure"):
        holder(VECTORS, Whole)


def test_the_conv_network_takes_a_kernel_and_a_stride_for_each_layer():
    options = {"kind": "conv", "channels": (2, 3), "kernel_size": ((3, 1), 2), "strides": (2, 1)}
    module = Holder(Trunk.create(options, (4,), (6, 4)))
    weights = jax.eval_shape(module.init, KEY, np.zeros(24, np.float32))["params"]["trunk"]
    assert [weights[f"conv_{i}"]["kernel"].shape for i in (0, 1)] == [(3, 1, 1, 2), (2, 2, 2, 3)]
    assert weights["mlp"]["hidden_0"]["kernel"].shape == (3 * 2 * 3, 4)


def test_the_value_watch_reads_a_dataset_of_images(tmp_path):
    columns = aim(False).demonstrations(episodes=20)
    columns |= {x: picture_of(columns[x]) for x in ("observations", "next_observations")}
    np.savez(tmp_path / "data.npz", **columns)
    config = {"algo": "td3_bc", "dataset": tmp_path / "data.npz", "pixels": True, "max_steps": 9}
    config |= dict.fromkeys(("actor_network", "critic_network"), ENCODER)
    watch = ValueWatch(Experiment.create(load_config(config, {})))
    assert not watch.notes(Logged(0, {"q": -1.0, "step": 9}, ""))
    (note,) = watch.notes(Logged(0, {"q": 1e3, "step": 9}, ""))
    assert "gone astray" in note.text
