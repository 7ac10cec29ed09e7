"""d3rlpy's TD3+BC or CQL. It trains one seed at a time, so one stands for all of this process's."""

import d3rlpy
import numpy as np
import torch

from benchmarks.work import OfflineWork, Reporter

UNTIMED_STEPS = 5


def main() -> None:
    work, report = OfflineWork.from_argument(), Reporter()
    columns = work.dataset()
    dataset = d3rlpy.dataset.MDPDataset(**columns)
    encoder = d3rlpy.models.VectorEncoderFactory(list(work.hidden_dims))
    shared = {
        "actor_encoder_factory": encoder,
        "critic_encoder_factory": encoder,
        "batch_size": work.batch_size,
        "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(
            columns["observations"].mean(0), np.std(columns["observations"], 0)
        ),
    }
    if work.algo == "cql":
        config = d3rlpy.algos.CQLConfig(alpha_learning_rate=0.0, **shared)  # no Lagrange step
    else:
        config = d3rlpy.algos.TD3PlusBCConfig(**shared)
    config.create(device=torch.cuda.is_available()).fit(
        dataset,
        n_steps=10**9,
        n_steps_per_epoch=10**9,
        show_progress=False,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        callback=lambda _, epoch, step: report(step) if step >= UNTIMED_STEPS else None,
    )


if __name__ == "__main__":
    main()
