"""DrQ with resets (Nikishin et al., 2022, arXiv:2205.07802), as its authors ran cheetah-run.

Steps here are agent steps, and the authors' curves count simulator steps. Their action_repeat is 4
for cheetah-run, reacher-easy and ball_in_cup-catch, 8 for cartpole-swingup, and otherwise 2. They
reset every 25,000, 50,000 or 100,000 agent steps in runs of 0.5, 1 or 2 million simulator steps.
For DrQ without resets, pass --config.interventions.reset=None.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "drq"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4  # the encoder's too
    config.temp_lr = 3e-4
    config.encoder = {
        "kind": "conv",
        "channels": (32, 64, 128, 256),
        "kernel_size": 3,
        "strides": 2,
    }
    config.latent_dim = 50
    config.hidden_dims = (256, 256)
    config.random_shift = 4
    config.discount = 0.99
    config.tau = 0.005
    config.init_temperature = 0.1
    config.target_entropy = None  # minus the number of action dimensions

    config.pixels = True
    config.image_size = 64
    config.grayscale = True
    config.frame_stack = 3
    config.action_repeat = 4
    config.max_steps = 500_000  # two million simulator steps
    config.batch_size = 512
    config.replay_buffer_size = 100_000
    config.start_training = 1000
    config.checkpoint_freq = 10_000
    # The encoder keeps its weights, its target and its Adam state.
    config.interventions = {"reset": {"every_steps": 100_000, "exclude": ("encoder",)}}
    return config
