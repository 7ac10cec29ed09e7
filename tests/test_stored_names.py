"""Python names that are part of the stored format. Adding one is fine; renaming one is not.

Checkpoints name their arrays after fields, and config.json has settings and hyperparameters as
keys. If a test here fails, restore the name: folders that users already have depend on it.
"""

import dataclasses

import numpy as np
import pytest

from jaxrl.agents import AGENTS
from jaxrl.buffers import sum_tree
from jaxrl.config.settings import Settings
from jaxrl.envs.episodes import Episodes
from jaxrl.envs.jax_task import Episode
from jaxrl.envs.vector import InProcess
from jaxrl.networks import Net
from jaxrl.networks.optimizers import make_optimizer
from jaxrl.networks.self_predictive import ENCODERS
from jaxrl.networks.trunks import TRUNKS
from jaxrl.plasticity import Schedule
from jaxrl.plasticity.continual_backprop import Ledger
from jaxrl.plasticity.plans import INTERVENTIONS
from jaxrl.plasticity.remodelling import Change
from jaxrl.plasticity.triggers import History, Trigger
from jaxrl.storage.run_files import Stop
from jaxrl.training.learner import Learner
from jaxrl.training.moments import Moments
from jaxrl.training.named_arrays import to_named
from jaxrl.training.normalizers import Normalizers
from jaxrl.training.steppers.jax_env import Rollout
from jaxrl.training.tally import Tally
from jaxrl.types import Batch, Spec

SETTINGS = """
    env_name env_kwargs action_repeat max_episode_steps dataset columns validation_fraction
    validation_dataset normalize_observations family inputs test_fraction validation_interval
    init_from prefill n_trajectories data_seed reference_scores seed num_seeds seeds max_steps
    start_training updates_per_step steps_per_epoch updates_per_epoch num_envs batch_size
    replay_buffer_size n_step prioritized priority_exponent importance_exponent importance_updates
    priming_updates interventions resets reset_interval eval_interval eval_episodes eval_env_kwargs
    log_interval diagnostics_interval diagnostics_samples dormant_threshold tqdm wandb wandb_project
    exp save_dir algo_label checkpoint_freq keep_interval start_from_scratch retry_failed workers
    threads vmap_width precision env_workers env_timeout overlap background_eval
    layout dataset_env tasks steps_per_task switch_clears switch_warm_up pixels image_size grayscale
    camera frame_stack proprioception keep_structure frames_on prefill_share age_horizon age_floor
    hindsight hindsight_share goal_ends_episode goal_outcome sampler branch_from branch_step
    branch_parts branch_pause keep_steps callbacks tensorboard
"""
FIELDS = {
    Net: "params opt_state target statistics constants dropout_key",
    Tally: "under_way moments",
    Rollout: "episode index previous_return failed_at",
    Episode: "state observation elapsed total_reward successes",
    Batch: "observations actions rewards masks dones next_observations",
    Ledger: "utility age owed replaced initial_scale births",
    Spec: """observation_parts action_low action_high action_shape first_action normalization
        action_parts has_action_mask frames""",
    Normalizers: "observations returns largest_return open_returns",
    Moments: "size center squares",
    Trigger: "metric above below patience cooldown_steps at_most samples dormant_threshold",
    History: "fired streak",
    Change: "layers exclude normalize first_bias injections depth",
    Stop: "step callback entry",
    Schedule: "every_steps every_updates at_steps",
    Settings: SETTINGS,
}

ACTOR = "actor_lr hidden_dims actor_network"
CRITIC = "critic_lr hidden_dims critic_network discount"
SAC = f"""{ACTOR} {CRITIC} tau temp_lr init_temperature target_entropy num_critics
    num_target_critics value_reduction policy_delay"""
DDPG = f"{ACTOR} {CRITIC} tau exploration_noise"
TD3 = f"{DDPG} target_noise target_noise_clip policy_delay"
REGRESSOR = "learning_rate embedding_dims width value_weight td_weight embedding_init encoder"
SHAPING = "reward_scale reward_bias normalize_rewards return_range"
CATEGORICAL = "num_atoms max_value"
SPR = f"""{CATEGORICAL} critic_lr encoder hidden_dim max_reward discount horizon max_horizon tau
    prediction_steps prediction_weight intensity epsilon epsilon_delay epsilon_steps"""
AGENT_HYPERPARAMETERS = {
    "sac": SAC,
    "crossq": f"{SAC} target_entropy_per_dimension log_std_bounds temp_b1",
    "bro": f"""{SAC} num_quantiles std_scale target_kl init_optimism init_kl_weight adaptation_lr
        disagreement temp_b1""",
    "xqc": f"{SAC} {CATEGORICAL}",
    "simba_v2": f"{SAC} {CATEGORICAL}",
    "flash_sac": f"{SAC} {CATEGORICAL} target_std longest_hold hold_exponent",
    "oac": f"{SAC} beta_ub delta",
    "dqn": f"""{CRITIC} double dueling loss min_target max_target target_period tau init_epsilon
        epsilon epsilon_steps epsilon_spread action_mask""",
    "ddpg": DDPG,
    "td3": TD3,
    "drq": f"{SAC} encoder latent_dim",
    "drq_v2": f"{DDPG} encoder latent_dim noise_clip",
    "sr_spr": SPR,
    "bbf": SPR,
    "td3_bc": f"{TD3} {SHAPING} alpha",
    "rebrac": f"{TD3} {SHAPING} actor_bc_weight critic_bc_weight",
    "fql": f"""{SHAPING} learning_rate hidden_dims actor_network critic_network discount tau alpha
        normalize_q target_reduction flow_steps eval_noise""",
    "rlpd": f"{SAC} {SHAPING} backup_entropy",
    "cql": f"""{SAC} conservative_weight variant num_samples softmax_temperature lagrange_threshold
        max_backup backup_entropy tune_temperature bc_warmup_steps {SHAPING}""",
    "iql": f"""{ACTOR} {CRITIC} value_lr tau expectile beta max_weight deterministic_actor
        actor_decay_steps min_log_std {SHAPING}""",
    "crr": f"""{ACTOR} {CRITIC} target_period weighting baseline num_samples beta max_weight
        min_log_std {SHAPING}""",
    "fisher_brc": f"""{SAC} fisher_weight reward_bonus pretrain_steps behavior_lr
        behavior_hidden_dims behavior_min_log_std num_modes {SHAPING}""",
    "bc": f"{ACTOR} loss num_modes min_log_std",
    "discrete_cql": f"{CRITIC} tau conservative_weight {SHAPING} epsilon",
    "discrete_bc": ACTOR,
    "hyperzero": REGRESSOR,
    "conditioned_mlp": REGRESSOR,
    "maml": f"{REGRESSOR} inner_steps inner_lr",
}
INTERVENTION_OPTIONS = {
    "reset": "keep moments step_count targets",
    "shrink_perturb": "keep moments step_count targets",
    "optimizer_reset": "step_count",
    "redo": "threshold samples step_count targets",
    "l2_init": "strength",
    "continual_backprop": "rate maturity decay targets step_count",
    "normalize_and_project": "normalize first_bias scale_offset decay",
    "injection": "depth times",
}
NETWORK_OPTIONS = {
    "mlp": "hidden_dims activation dropout norm renorm_warmup initializer",
    "simba": "hidden_dims",
    "bro": "hidden_dims",
    "xqc": "hidden_dims",
    "simba_v2": "hidden_dims",
    "flash": "hidden_dims",
    "conv": "hidden_dims grid_shape channels kernel_size strides padding channels_first scale",
}
ENCODER_OPTIONS = {
    "conv": "channels kernel_size strides padding scale center initializer flatten",
    "impala": "channels blocks",
}


def fields_of(cls):
    return (
        [x.name for x in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields
    )


def missing(stored, present):
    """Returns those of the space-separated `stored` names that are not `present`."""
    return set(stored.split()) - set(present)


@pytest.mark.parametrize("cls", FIELDS, ids=lambda cls: cls.__name__)
def test_fields(cls):
    assert not missing(FIELDS[cls], fields_of(cls))


@pytest.mark.parametrize("algo", AGENT_HYPERPARAMETERS)
def test_hyperparameters_of_agents(algo):
    shared = "optimizer weight_decay observation_normalizer reward_normalizer random_shift"
    assert not missing(f"{shared} {AGENT_HYPERPARAMETERS[algo]}", fields_of(AGENTS[algo]))


@pytest.mark.parametrize("kind", INTERVENTION_OPTIONS)
def test_options_of_interventions(kind):
    stored = f"layers exclude {INTERVENTION_OPTIONS[kind]}"
    assert not missing(stored, fields_of(INTERVENTIONS[kind]))


@pytest.mark.parametrize("kind", NETWORK_OPTIONS)
def test_options_of_networks(kind):
    assert not missing(NETWORK_OPTIONS[kind], fields_of(TRUNKS[kind]))


@pytest.mark.parametrize("kind", ENCODER_OPTIONS)
def test_options_of_encoders(kind):
    assert not missing(ENCODER_OPTIONS[kind], fields_of(ENCODERS[kind]))


def test_parts_of_a_learner():
    learner = Learner(**dict.fromkeys(Learner._fields))
    assert not missing("state memories priorities", learner.changing)


def test_arrays_of_the_sum_tree():
    priorities = sum_tree.empty(capacity=64, largest_capacity=64)
    assert not missing("levels/0 levels/1 largest", to_named(priorities))


def test_arrays_of_a_host_episode():
    episodes = Episodes(InProcess, Spec.create(2, [-1.0], [1.0]), envs=1)
    stored = "index observation previous_return total_reward actions"
    assert not missing(stored, episodes.snapshot(0))


@pytest.mark.parametrize(
    ("optimizer", "weight_decay", "stored"),
    [
        ("adam", None, "0/count 0/mu/w 0/nu/w"),
        ("adam", 0.1, "0/0/count 0/0/mu/w 0/0/nu/w"),
        ({"kind": "sgd", "momentum": 0.9}, None, "0/trace/w"),
        ({"kind": "sgd", "momentum": 0.9}, 0.1, "0/0/trace/w"),
    ],
)
def test_places_in_the_optimiser_state(optimizer, weight_decay, stored):
    state = make_optimizer(optimizer, 0.1, weight_decay).init({"w": np.zeros(2, np.float32)})
    assert not missing(stored, to_named(state))
