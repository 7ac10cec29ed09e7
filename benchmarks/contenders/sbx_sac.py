"""sbx-rl's SAC. It trains one seed at a time, so one stands for all of this process's."""

from sbx import SAC

from benchmarks.work import Reporter, Work

UNTIMED_STEPS = 20


def main() -> None:
    work, report = Work.from_argument(), Reporter()
    model = SAC(
        "MlpPolicy",
        work.env_name,
        buffer_size=work.replay_buffer_size,
        learning_starts=1,
        batch_size=work.batch_size,
        gradient_steps=work.updates_per_step,
        policy_kwargs={"net_arch": list(work.hidden_dims)},
    )

    def on_step(*_: object) -> bool:
        if model.num_timesteps >= UNTIMED_STEPS:
            report(model.num_timesteps)
        return True

    model.learn(10**9, callback=on_step)


if __name__ == "__main__":
    main()
