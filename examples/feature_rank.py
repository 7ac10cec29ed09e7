"""Plots the effective rank of a net's features at each checkpoint that a run has kept.

    jaxrl train --env_name Pendulum-v1 --max_steps 10000 --start_training 1000 \
        --keep_interval 1000 --save_dir runs/pendulum
    python examples/feature_rank.py runs/pendulum --out rank.png
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import jaxrl


def effective_rank(features: np.ndarray) -> float:
    """Returns exp(entropy of the singular values' shares) for `(..., rows, units)`, on average."""
    values = np.linalg.svd(features, compute_uv=False)
    shares = values / values.sum(-1, keepdims=True).clip(min=1e-30)
    entropy = -(shares * np.log(shares.clip(min=1e-30))).sum(-1)
    return float((np.exp(entropy) * values.any(-1)).mean())


def ranks_of(run: jaxrl.SavedRun, layer: str) -> dict[int, float]:
    """Returns the rank at each of the run's checkpoints."""
    # Every checkpoint gets the same rows, so that a change is the network's and not the data's.
    batch = run.sample(512)
    return {
        step: effective_rank(run.at(step).features(batch.observations, batch.actions, layer=layer))
        for step in run.steps
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Plot the rank of the features over training.")
    parser.add_argument("folder", help="a result folder, trained with --keep_interval")
    parser.add_argument("--layer", default="critic", help="a net's name, or a layer's path")
    parser.add_argument("--out", default="feature_rank.png")
    given = parser.parse_args()

    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    for seed in jaxrl.load_metrics(given.folder)["seed"].unique():
        ranks = ranks_of(jaxrl.load_run(given.folder, seed), given.layer)
        axes.plot(list(ranks), list(ranks.values()), marker="o", label=f"seed {seed}")
        print(f"seed {seed}:", ", ".join(f"{x:.1f} at step {step}" for step, x in ranks.items()))
    axes.set(xlabel="step", ylabel=f"effective rank of {given.layer}")
    axes.legend()
    figure.savefig(given.out, dpi=150)


if __name__ == "__main__":
    try:
        main()
    except jaxrl.UserError as error:
        raise SystemExit(f"Error: {error}") from None
