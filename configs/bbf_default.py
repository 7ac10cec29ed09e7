"""BBF (Schwarzer et al., 2023, arXiv:2305.19452) on Atari-100k, with its authors' settings.

docs/atari.md has the protocol, and says how to change the replay ratio.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "bbf"

    config.optimizer = {"kind": "adam", "eps": 1.5e-4}
    config.critic_lr = 1e-4
    config.weight_decay = 0.1
    config.encoder = {"kind": "impala", "channels": (64, 128, 128), "blocks": 2}
    config.hidden_dim = 2048
    config.num_atoms = 51
    config.max_value = 10.0

    config.max_reward = 1.0
    after_resets = {"kind": "geometric", "updates": 10_000, "restart": True}
    config.discount = {**after_resets, "start": 0.97, "end": 0.997, "origin": 1.0}
    config.horizon = {**after_resets, "start": 10.0, "end": 3.0}
    config.max_horizon = 10
    config.tau = 0.005

    config.prediction_steps = 5
    config.prediction_weight = 5.0
    config.random_shift = 4
    config.intensity = 0.05

    config.epsilon = 0.0
    config.epsilon_delay = 2000
    config.epsilon_steps = 2001

    config.updates_per_step = 2
    # A reset every 40,000 updates, but none with less than that left of the 100,000 steps.
    when = {"at_steps": list(range(20_000, 100_000, 20_000))}
    shrunk = ("critic/encoder", "critic/transition")
    config.interventions = {
        "reset": {**when, "exclude": shrunk},
        "shrink_perturb": {**when, "layers": shrunk, "keep": 0.5, "moments": "reset"},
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
