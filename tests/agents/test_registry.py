import jax
import pytest

from jaxrl import UserError
from jaxrl.agents import BRO, SAC, CrossQ, DrQ, ShapedRewards, SharedEncoder, SimbaV2, make_agent


class Untraceable(SAC):
    activation: str = "relu"


class Unannotated(SAC):
    tau = 0.05


@pytest.mark.parametrize(
    ("algo", "values", "message"),
    [
        ("SACC", {}, "Did you mean 'sac'"),
        ("sac", {"discount": 1.5}, "between 0 and 1"),
        ("sac", {"actor_lr": float("nan")}, "finite"),
        ("sac", {"hidden_dims": (64, 0)}, "1 or more"),
        ("td3", {"policy_delay": 1.5}, "policy_delay"),
        ("tests.toys:Drift", {}, "subclass of jaxrl.agents.Agent"),
        ("tests.jax_toys:Poisonde", {}, "Did you mean 'Poisoned'"),
        (f"{__name__}:Unannotated", {}, "sets tau without a type"),
        ("no_such_module:Agent", {}, "Cannot import 'no_such_module'"),
        (f"{__name__}:Untraceable", {}, r"static\('relu'\)"),
    ],
)
def test_mistakes_are_named(algo, values, message):
    with pytest.raises(UserError, match=message):
        make_agent(algo, values)


@pytest.mark.parametrize(
    ("mixin", "base"),
    [(ShapedRewards, BRO), (ShapedRewards, DrQ), (SharedEncoder, CrossQ), (SharedEncoder, SimbaV2)],
)
def test_a_base_class_that_is_listed_first_leaves_the_agent_its_defaults(mixin, base):
    mixed = type("Mixed", (mixin, base), {})
    expected = base().as_dict() | {
        k: x for k, x in mixin().as_dict().items() if k in mixin.__annotations__
    }
    for cls in (mixed, type("Child", (mixed,), {})):
        assert cls.from_config({}, "mixed").as_dict() == expected


def test_a_subclass_never_gets_what_was_compiled_for_another():
    classes = [type(f"Variant{number}", (SAC,), {}) for number in range(200)]
    assert jax.tree.structure(classes[0]()) != jax.tree.structure(SAC())
    identity = jax.jit(lambda agent: agent)
    assert [type(identity(cls())) for cls in classes] == classes


def test_the_old_registry_module_still_offers_its_names():
    from jaxrl.agents.registry import AGENTS, agent_class, make_agent

    assert AGENTS["sac"] is agent_class("sac") is SAC
    assert make_agent("sac", {"tau": 0.1}) == SAC(tau=0.1)
