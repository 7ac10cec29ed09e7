"""SR-SPR (D'Oro et al., 2023) on Atari-100k, with the settings that were published with BBF.

docs/atari.md has the protocol, and says how to change the replay ratio.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sr_spr"

    config.optimizer = {"kind": "adam", "eps": 1.5e-4}
    config.critic_lr = 1e-4
    config.encoder = {
        "kind": "conv",
        "channels": (32, 64, 64),
        "kernel_size": (8, 4, 3),
        "strides": (4, 2, 1),
        "initializer": "xavier",
    }
    config.hidden_dim = 512
    config.num_atoms = 51
    config.max_value = 10.0

    config.max_reward = 1.0
    config.discount = 0.99
    config.horizon = 10.0
    config.max_horizon = 10
    config.tau = 0.005

    config.prediction_steps = 5
    config.prediction_weight = 5.0
    config.random_shift = 4
    config.intensity = 0.05

    config.epsilon = 0.0
    config.epsilon_delay = 2000
    config.epsilon_steps = 2001

    config.updates_per_step = 8
    # A reset every 40,000 updates, but none with less than that left of the 100,000 steps.
    when = {"at_steps": list(range(5000, 100_000, 5000))}
    shrunk = ("critic/encoder", "critic/transition")
    config.interventions = {
        "reset": {**when, "exclude": shrunk},
        "shrink_perturb": {**when, "layers": shrunk, "keep": 0.8, "moments": "reset"},
    }

    config.env_name = "ALE/Pong-v5"
    config.pixels = True
    config.action_repeat = 4
    config.frame_stack = 4
    config.grayscale = True
    config.image_size = 84
    config.max_steps = 100_000
    config.start_training = 2000
    config.batch_size = 32
    config.replay_buffer_size = 200_000
    config.checkpoint_freq = 10_000
    config.eval_interval = 100_000
    config.eval_episodes = 100
    config.eval_env_kwargs = {"random_action_chance": 0.001}
    return config
