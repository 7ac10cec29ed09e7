"""An experiment's description, and how it is recorded in config.json and checked against it."""

import dataclasses
import json
import re
import uuid
from collections.abc import Mapping
from typing import Any, Self

from jaxrl.agents import Agent, agent_class, make_agent
from jaxrl.config import SETTING_NAMES, Config
from jaxrl.envs import EnvMaker, env_maker
from jaxrl.errors import UserError, unknown_name
from jaxrl.settings import Settings
from jaxrl.storage.folder import ResultFolder, provenance
from jaxrl.types import Spec

# A launch that leaves these out takes the folder's; the rest of the fixed ones must be repeated.
_KEPT_BY_THE_FOLDER = ("threads", "vmap_width", "overlap")


@dataclasses.dataclass(frozen=True)
class Experiment:
    algo: str
    agent: Agent
    settings: Settings
    make_env: EnvMaker
    spec: Spec

    @classmethod
    def create(cls, config: Config) -> Self:
        """Checks all that can be checked without touching the result folder."""
        algo, hyperparameters, settings = config
        known = [field.name for field in dataclasses.fields(agent_class(algo))]
        for name in hyperparameters:
            if name not in known:
                hint = f"Those of {algo} are {', '.join(known)}; --help lists the flags."
                raise unknown_name("config key", name, [*known, *SETTING_NAMES], hint)
        agent = make_agent(algo, hyperparameters)
        make_env = env_maker(
            settings.env_name,
            settings.env_kwargs,
            settings.action_repeat,
            settings.max_episode_steps,
        )
        experiment = cls(algo, agent, settings, make_env, make_env.checked_spec())
        experiment._description()  # refuses what cannot be recorded
        return experiment

    @property
    def folder(self) -> ResultFolder:
        return folder_for(self.algo, self.settings)

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def continuing(self, stored: Mapping[str, Any]) -> Self:
        """This experiment with the folder's choices. Refuses if it would train differently."""
        kept = {
            name: stored["settings"].get(name)
            for name in _KEPT_BY_THE_FOLDER
            if getattr(self.settings, name) is None
        }
        experiment = self.with_settings(**kept)
        ours = experiment._outcome_depends_on(experiment._description())
        # A folder may be older than a setting or a hyperparameter, and then it had the default.
        theirs = _as_json(_defaults(type(self.agent)) | _defaults(Settings))
        theirs |= experiment._outcome_depends_on(stored)
        names = ["algo"] if ours["algo"] != theirs["algo"] else list(ours)
        differences = [
            f"{name} is {ours[name]!r} here but {theirs.get(name)!r} there"
            for name in names
            if ours[name] != theirs.get(name)
        ]
        if not differences and self.spec != Spec.from_json(stored["spec"]):
            differences = [f"the spaces of env_name {self.settings.env_name} have changed"]
        if differences:
            raise UserError(
                f"{self.folder.path} holds a different experiment: {'; '.join(differences)}. Use "
                "its settings, choose another --save_dir, or move it aside with "
                "--start_from_scratch."
            )
        return experiment

    def record(self, stored: Mapping[str, Any] | None, platform: str) -> dict[str, Any]:
        """The content of config.json after this launch, given what it was before."""
        launch = {**provenance(), "platform": platform}
        first = stored or {"id": uuid.uuid4().hex[:8], **launch, "seeds": []}
        seeds = sorted({*first["seeds"], *self.settings.all_seeds})
        return {**first, **self._description(), "seeds": seeds, "latest_launch": launch}

    def _description(self) -> dict[str, Any]:
        hyperparameters = {
            x.name: getattr(self.agent, x.name) for x in dataclasses.fields(self.agent)
        }
        return _as_json(
            {
                "algo": self.algo,
                "hyperparameters": hyperparameters,
                "settings": dataclasses.asdict(self.settings),
                "spec": dataclasses.asdict(self.spec),
            }
        )

    def _outcome_depends_on(self, description: Mapping[str, Any]) -> dict[str, Any]:
        settings = description["settings"]
        fixed = {name: settings[name] for name in self.settings.fixed_names() if name in settings}
        return {"algo": description["algo"], **description["hyperparameters"], **fixed}


def folder_for(algo: str, settings: Settings) -> ResultFolder:
    name = re.sub(r"[^\w.-]+", "_", f"{algo}_{settings.env_name}")
    return ResultFolder(settings.save_dir or f"runs/{name}")


def _defaults(cls: type) -> dict[str, Any]:
    fields = dataclasses.fields(cls)
    return {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}


def _as_json(content: dict[str, Any]) -> dict[str, Any]:
    """`content` as it would be read back, with lists for tuples."""
    try:
        return dict(json.loads(json.dumps(content)))
    except TypeError as error:
        raise UserError(
            f"Hyperparameters must be numbers, text, or lists of them, to be recorded: {error}."
        ) from error
