"""`make demo-plasticity`: a small SAC loses its ability to learn, and two remedies restore it.

The eight tasks are equally hard: each is Pendulum, with its observations and actions scrambled in
another way. Each task begins with an empty buffer, a fresh optimiser and a fresh temperature, so
only the weights carry over. After four tasks, the remedies branch off from the same networks.
"""

from ml_collections import ConfigDict

from jaxrl import variants

STEPS_PER_TASK = 4000


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.env_name = "scrambled/Pendulum-v1"
    config.tasks = [f"scramble={number}" for number in range(8)]
    config.steps_per_task = STEPS_PER_TASK
    config.switch_clears = ("buffer", "optimizer", "temperature")

    at_each_switch = {"every_steps": STEPS_PER_TASK}
    config.branch_step = 4 * STEPS_PER_TASK
    config.branches = variants(
        reset={"interventions": {"reset": at_each_switch}},
        shrink_perturb={"interventions": {"shrink_perturb": at_each_switch | {"keep": 0.5}}},
    )

    config.algo = "sac"
    config.hidden_dims = (32, 32)
    config.actor_lr = config.critic_lr = config.temp_lr = 3e-3
    config.tau = 0.02
    config.discount = 0.97
    config.batch_size = 64
    config.start_training = 400
    config.eval_interval = config.diagnostics_interval = STEPS_PER_TASK
    config.eval_episodes = 4
    config.num_seeds = 10
    return config
