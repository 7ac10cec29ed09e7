"""Scores every task of a sequence at each evaluation."""

from collections.abc import Callable, Mapping, Sequence

from jaxrl.config.switching import Switching
from jaxrl.envs import EnvMaker
from jaxrl.envs.success import SUCCESS_KEYS
from jaxrl.training.evaluators.base import Evaluator, Policies
from jaxrl.types import Row

_ERROR = "evaluation_error"


class SequenceEvaluator:
    """An `Evaluator` whose rows are those of the task in training, and `tasks/<name>/...`."""

    def __init__(
        self,
        names: Sequence[str],
        switching: Switching,
        makers: Mapping[str, EnvMaker],
        evaluators: Mapping[str, Evaluator],
    ) -> None:
        """Takes the name at each position, and each task's maker and evaluator by its name."""
        self._names, self._switching = names, switching
        self._makers, self._evaluators = makers, evaluators

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row] | None:
        scores = {}
        for name, evaluator in self._evaluators.items():
            makers = dict.fromkeys(policies.seeds, self._makers[name])
            if (rows := evaluator(policies._replace(makers=makers), cancelled)) is None:
                return None
            scores[name] = rows
        position = self._switching.position(policies.step)
        return {
            slot: self._row(position, {name: rows[slot] for name, rows in scores.items()})
            for slot in policies.seeds
        }

    def _row(self, position: int, scores: Mapping[str, Row]) -> Row:
        row = scores[self._names[position]] | {"task": position}
        for name, own in scores.items():
            if _ERROR in own:
                row.setdefault(_ERROR, f"in the task {name}, {own[_ERROR]}")
                continue
            row[f"tasks/{name}/return"] = own["return"]
            if flags := [own[key] for x in SUCCESS_KEYS if (key := f"env/{x}") in own]:
                row[f"tasks/{name}/success"] = flags[0]
        return row
