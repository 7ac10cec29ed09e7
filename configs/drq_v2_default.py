"""DrQ-v2 (Yarats et al., 2022, arXiv:2107.09645), as its authors ran cheetah-run.

Steps here are agent steps, and the authors' curves count simulator steps. On their easy tasks the
noise falls over 100,000 steps of 550,000, and on the hard ones over 2 million of 15,050,000. Walker
takes n_step 1 and batch_size 512; humanoid takes rates of 8e-5 and latent_dim 100.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "drq_v2"

    config.actor_lr = 1e-4
    config.critic_lr = 1e-4  # the encoder's too
    config.encoder = {
        "kind": "conv",
        "channels": (32, 32, 32, 32),
        "kernel_size": 3,
        "strides": (2, 1, 1, 1),
        "padding": "VALID",
        "center": 0.5,
    }
    config.latent_dim = 50
    config.hidden_dims = (1024, 1024)
    config.random_shift = 4
    config.discount = 0.99
    config.tau = 0.01
    config.exploration_noise = {"kind": "linear", "start": 1.0, "end": 0.1, "steps": 500_000}
    config.noise_clip = 0.3

    config.pixels = True
    config.image_size = 84
    config.frame_stack = 3
    config.action_repeat = 2
    config.max_steps = 1_550_000  # 3.1 million simulator steps
    config.batch_size = 256
    config.n_step = 3
    config.updates_per_step = 0.5
    config.replay_buffer_size = 1_000_000  # 21 GB for each seed
    config.start_training = 2000
    config.checkpoint_freq = 10_000
    return config
