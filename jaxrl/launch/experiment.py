"""One config made ready to train, and how it is recorded in a folder and checked against one."""

import dataclasses
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Self

from jaxrl.agents import AGENTS, Agent, agent_class, make_agent
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.buffers.own_sampler import description_of
from jaxrl.callbacks.makers import callback_makers
from jaxrl.config import SETTING_NAMES, Config, task_of
from jaxrl.config.changed_defaults import EDITION
from jaxrl.config.own_keys import own_keys
from jaxrl.config.sequences import BOUNDS
from jaxrl.config.settings import Settings, fields_for, mode_of
from jaxrl.envs import EnvMaker
from jaxrl.envs.names import ENVIRONMENTS
from jaxrl.errors import UserError, unknown_name
from jaxrl.hyperparameters import stages
from jaxrl.jobs.data import Data
from jaxrl.jobs.dataset_env import with_dataset_env
from jaxrl.jobs.job import Group
from jaxrl.launch import own_code, sequences
from jaxrl.launch.description import as_json, defaults_of, departures, differences
from jaxrl.launch.inputs import Inputs, inputs_of, prepare_inputs
from jaxrl.launch.kept_defaults import origin_config
from jaxrl.launch.masking import told_of_mask, wants_mask
from jaxrl.launch.observations import require_suited_observations
from jaxrl.launch.origin import Origin
from jaxrl.launch.runtime import other_setup
from jaxrl.launch.suitability import (
    example_batch,
    require_rewards,
    require_suited_training,
    require_working_parts,
)
from jaxrl.launch.unread_schedules import require_read_schedules
from jaxrl.plasticity import Intervention
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.remodelling import record_of
from jaxrl.plasticity.schedules import Schedule
from jaxrl.storage.branch_record import BranchRecord
from jaxrl.storage.folder import ResultFolder
from jaxrl.training import intervention_checks
from jaxrl.training.normalizers import asked_in
from jaxrl.training.pasts import plan_under, with_past
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.types import Spec

# A launch that leaves these settings out gets the folder's. It must repeat every other fixed one.
KEPT_BY_THE_FOLDER = ("threads", "vmap_width", "overlap")


@dataclasses.dataclass(frozen=True)
class Experiment:
    """A checked config, with its agent, environment, data and interventions made."""

    algo: str
    agent: Agent
    settings: Settings
    make_env: EnvMaker | None
    spec: Spec
    data: Data | None
    env_is_on_host: bool
    time_limit: int | None
    env_caveats: tuple[str, ...]
    tasks: Mapping[str, EnvMaker]  # of a sequence, by name
    task_specs: Mapping[str, Spec]
    plan: Plan
    origin: Origin | None = None
    branch: BranchRecord | None = None

    @classmethod
    def create(cls, config: Config, like: Self | None = None) -> Self:
        """Makes the experiment, and checks all that can be checked without its result folder.

        It reuses the environment and the data of `like`, if that has the same `inputs_of`.
        """
        algo, hyperparameters, settings, _ = config
        _require_known_keys(algo, hyperparameters)
        agent = make_agent(algo, hyperparameters)
        for stage in stages(agent):
            require_suited_training(algo, stage, settings)
        plan = Plan.create(settings)
        agent = plan.fitted(agent)
        callback_makers(settings)  # refuses misspelt callbacks and options
        sampler = description_of(settings.sampler) if settings.sampler is not None else None
        settings = dataclasses.replace(
            with_dataset_env(settings), interventions=plan.description or None, sampler=sampler
        )
        is_alike = like and inputs_of(like.settings) == inputs_of(settings)
        if like and is_alike and _asks_for(like.agent, settings) == _asks_for(agent, settings):
            environment = (like.env_is_on_host, like.time_limit, like.env_caveats)
            sequence = (like.tasks, like.task_specs)
            inputs = Inputs(like.make_env, like.spec, like.data, *environment, *sequence)
        else:
            inputs = prepare_inputs(algo, agent, settings)
        sequences.require_updates_in_every_task(settings)
        require_rewards(algo, agent, inputs.data)
        require_suited_observations(algo, agent, inputs.spec)
        if isinstance(agent, ShapedRewards):
            agent = agent.with_return_range(inputs.data.rows() if inputs.data else None)
        agent = told_of_mask(agent, settings, inputs.spec)
        experiment = cls(algo, agent, settings, *inputs, plan)
        experiment._description()  # refuses what cannot be recorded
        if settings.tasks:
            return dataclasses.replace(experiment, plan=plan_under(experiment.regime, plan))
        return experiment

    @property
    def folder(self) -> ResultFolder:
        return folder_for(self.algo, self.settings)

    @property
    def config(self) -> Config:
        """The config from which `create` makes this experiment again, in another process."""
        return Config(self.algo, self._description()["hyperparameters"], self.settings)

    def identity(self) -> dict[str, Any]:
        """Returns all that the outcome depends on, except the seeds, the layout and the length.

        First defaults are left out, so the identity stays the same when a release adds a setting.
        """
        fixed = departures(self._outcome_depends_on(self._description()), self._defaults())
        for name, options in fixed.pop("interventions", {}).items():
            fixed[f"interventions.{name}"] = departures(options, self._option_defaults(name))
        if self.settings.sampler:
            fixed["sampler"] = departures(fixed["sampler"], self._sampler_defaults())
        inputs = {"data": self.data and self.data.description, "origin": self.settings.init_from}
        return {k: x for k, x in fixed.items() if k not in KEPT_BY_THE_FOLDER} | inputs

    def without_arrays(self) -> Self:
        """Returns a copy for planning, which describes its dataset but does not hold it."""
        data = self.data and dataclasses.replace(self.data, training=None, held_out=None)
        return dataclasses.replace(self, data=data)

    @property
    def regime(self) -> Regime:
        earlier_updates = self.origin.updates if self.origin else 0
        data = self.data.description if self.data else None
        environment = (self.make_env, self.time_limit)
        regime = Regime.create(self.spec, self.settings, earlier_updates, data, *environment)
        return with_past(regime, self.branch)

    def as_branch(self, record: BranchRecord | None) -> Self:
        """Returns the experiment with the past that a branch's record describes, if it has one."""
        branch = dataclasses.replace(self, branch=record)
        return dataclasses.replace(branch, plan=plan_under(branch.regime, self.plan))

    @property
    def dataset_bytes(self) -> int:
        return self.data.training_bytes if self.data else 0

    def group(self, stacks: list[list[Run]]) -> Group:
        environment = (self.make_env, self.env_is_on_host, self.time_limit)
        return Group(stacks, self.settings, self.regime, *environment, self.data, self.tasks)

    @property
    def last_update(self) -> int:
        """How many updates the networks will have had at `max_steps`."""
        return int(self.regime.updates_before(self.settings.max_steps + 1))

    def beginning(self) -> Self:
        """Returns the experiment for a new folder, after the checks that only a new one needs.

        With `init_from`, the result has its origin, and the origin's normalisation.
        """
        for make_env in filter(None, (self.make_env, *self.tasks.values())):
            make_env.refuse_idle_arguments()
        batch = example_batch(self.regime, self.settings, self.data, self.agent)
        require_working_parts(self.agent, self.regime, batch)
        explores = self.settings.mode == "online"
        intervention_checks.check(self.plan, self.agent, self.regime, batch, is_online=explores)
        require_read_schedules(self.agent, self.plan, self.regime, batch, explores)
        if self.settings.init_from is None or self.branch:
            return self
        origin, spec = Origin.find(self.settings, self.algo, self.agent, self.spec)
        return dataclasses.replace(self, origin=origin, spec=spec)

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, **changes))

    def continuing(self, stored: Mapping[str, Any]) -> Self:
        """Returns the experiment with the choices that the folder's config.json has made.

        Raises:
            UserError: If the experiment would train differently from the one in the folder.
        """
        kept = {
            name: stored["settings"].get(name)
            for name in KEPT_BY_THE_FOLDER
            if getattr(self.settings, name) is None
        }
        experiment = self.with_settings(**kept)
        ours = experiment._outcome_depends_on(experiment._description())
        # A folder that is older than the normalisers had none, whatever the class's default is now.
        without: dict[str, Any] = dict.fromkeys(asked_in(ours))
        theirs = self._defaults() | without | experiment._outcome_depends_on(stored)
        if options := theirs["interventions"]:
            theirs["interventions"] = {k: self._option_defaults(k) | x for k, x in options.items()}
        kind = _kind_of(ours.get("sampler"))
        if kind and kind == _kind_of(theirs["sampler"]):
            theirs["sampler"] = self._sampler_defaults() | theirs["sampler"]
        same_files = own_code.same_content(stored, self.config)
        for key, is_same in same_files.items():
            if is_same:  # the file may have been moved
                theirs["env_kwargs"] = theirs["env_kwargs"] | {key: ours["env_kwargs"][key]}
        # Under another kind of training or another algorithm, further differences say nothing.
        basics = [x for x in ("training", "algo") if ours[x] != theirs[x]]
        may_grow = {"tasks"} - self._own_keys()  # a sequence may gain tasks
        names = basics[:1] or [name for name in ours if name not in may_grow]
        found = [text for name in names for text in differences(name, ours[name], theirs.get(name))]
        if may_grow and not basics:
            found = sequences.departures_from(ours.get("tasks"), theirs["tasks"]) or found
        spec, origin = Spec.from_json(stored["spec"]), Origin.from_json(stored.get("origin"))
        # A file of the user's own environment may change harmlessly, and gets only a note.
        if self.settings.env_name in ENVIRONMENTS:
            changed = (key for key, is_same in same_files.items() if not is_same)
            found += [f"its file of {key} had another content" for key in changed]
        found = found or self._different_inputs(stored, spec, origin)
        if found:
            raise UserError(
                f"{self.folder.path} holds a different experiment: {'; '.join(found)}. Use "
                "its settings, choose another --save_dir, or move it aside with "
                "--start_from_scratch."
            )
        # Use the folder's statistics, since another machine might round their sums differently.
        experiment = dataclasses.replace(experiment, spec=spec, origin=origin)
        return experiment.as_branch(BranchRecord.of(stored))

    def _different_inputs(
        self, stored: Mapping[str, Any], spec: Spec, origin: Origin | None
    ) -> list[str]:
        """Compares datasets and origins by their content, so that they may have been moved."""
        settings = self.settings
        if self._description()["data"] != stored.get("data"):
            name = "family" if settings.family else "dataset" if settings.dataset else "prefill"
            return [f"its {name}, or the validation_fraction of that, gives other transitions"]
        if not Origin.is_named(origin, settings.init_from):
            theirs = stored["settings"].get("init_from")
            return [f"init_from is {settings.init_from!r} here but was {theirs!r} there"]
        if self.spec.normalized_by(None) != spec.normalized_by(None):
            return [f"the spaces of {settings.env_name or task_of(settings)} have changed"]
        ours = self._description().get(BOUNDS, {})
        if changed := [name for name, x in stored.get(BOUNDS, {}).items() if x != ours[name]]:
            return [f"the action bounds of the task {changed[0]} have changed"]
        return []

    def record(
        self, stored: Mapping[str, Any] | None, launch: Mapping[str, Any], training: Sequence[int]
    ) -> dict[str, Any]:
        """Returns the new config.json, from the old, the launch's provenance and its seeds."""
        edition = origin_config(self.settings).get("defaults_edition", EDITION)
        new = {"id": uuid.uuid4().hex[:8], **launch, "defaults_edition": edition, "seeds": []}
        first = stored or new
        if self.settings.workers == 0 and (setup := other_setup(self.settings.threads)):
            # These seeds' bits may differ from a worker's for good, so every such launch is kept.
            earlier = first.get("other_jax_setups", [])
            first = {**first, "other_jax_setups": [*earlier, {"seeds": list(training), **setup}]}
        return {
            **first,
            **self._description(),
            "seeds": sorted({*first["seeds"], *self.settings.all_seeds}),
            "own_code": own_code.versions(stored, own_code.digests_of(self.config), training),
            "latest_launch": launch,
        }

    def _description(self) -> dict[str, Any]:
        bounds = {name: (x.action_low, x.action_high) for name, x in self.task_specs.items()}
        return as_json(
            {
                "algo": self.algo,
                "hyperparameters": self.agent.as_dict(),
                **record_of(self.agent),
                "settings": {
                    x.name: getattr(self.settings, x.name) for x in fields_for(self.settings.mode)
                },
                "spec": dataclasses.asdict(self.spec),
                "data": self.data and self.data.description,
                "origin": self.origin and self.origin._asdict(),
                **({"branch": self.branch.model_dump()} if self.branch else {}),
                **({BOUNDS: bounds} if bounds else {}),
            }
        )

    def _defaults(self) -> dict[str, Any]:
        flags = {k: x for k, x in defaults_of(Settings).items() if k not in self._own_keys()}
        return defaults_of(type(self.agent)) | flags

    def _own_keys(self) -> frozenset[str]:
        return own_keys(type(self.agent).__dataclass_fields__, self.settings.pixels)

    def _option_defaults(self, intervention: str) -> dict[str, Any]:
        made = self.plan.by_name.get(intervention)
        schedule = [Schedule] if isinstance(made, Intervention) else []
        return defaults_of(type(made), *schedule) if made else {}

    def _sampler_defaults(self) -> dict[str, Any]:
        return defaults_of(type(self.regime.sampler))

    def _outcome_depends_on(self, description: Mapping[str, Any]) -> dict[str, Any]:
        settings = description["settings"]
        names = (x for x in self.settings.fixed_names() if x not in self._own_keys())
        fixed = {name: settings[name] for name in names if name in settings}
        kind = {"training": mode_of(settings)}
        return {**kind, "algo": description["algo"], **description["hyperparameters"], **fixed}


def _require_known_keys(algo: str, hyperparameters: Mapping[str, Any]) -> None:
    known = [field.name for field in dataclasses.fields(agent_class(algo))]
    for name in hyperparameters:
        if name in known:
            continue
        hint = f"Those of {algo} are {', '.join(known)}; --help lists the flags."
        if others := [x for x, cls in AGENTS.items() if name in cls.__dataclass_fields__]:
            raise UserError(
                f"Unknown config key {name!r} for {algo}. These agents have it: "
                f"{', '.join(others)}. {hint}"
            )
        raise unknown_name("config key", name, [*known, *SETTING_NAMES], hint)


def _asks_for(agent: Agent, settings: Settings) -> tuple[bool, bool]:
    """Returns all that `prepare_inputs` needs to know about an agent."""
    return agent.discrete, wants_mask(agent, settings)


def _kind_of(sampler: Any) -> Any:
    return sampler.get("kind") if isinstance(sampler, dict) else None


def folder_for(algo: str, settings: Settings) -> ResultFolder:
    name = re.sub(r"[^\w.-]+", "_", f"{settings.algo_label or algo}_{task_of(settings)}")
    return ResultFolder(settings.save_dir or f"runs/{name}")
