"""Writes curves for TensorBoard, as the flag --tensorboard does for any config.

pip install tensorboardX tensorboard
jaxrl train --config examples/tensorboard_curves.py
tensorboard --logdir runs
"""


def get_config() -> dict:
    return {"algo": "sac", "env_name": "Pendulum-v1", "tensorboard": True}
