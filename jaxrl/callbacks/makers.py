"""Finds and checks the callbacks that a config names. The job that trains a run creates them."""

import copy
import dataclasses
import functools
import importlib.util
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.callbacks.base import Callback
from jaxrl.callbacks.events import Event
from jaxrl.callbacks.tensorboard import TensorBoard
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import checked_values, kind_and_options
from jaxrl.system.plugins import load_object

BUILT_IN = {"tensorboard": TensorBoard}
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@dataclasses.dataclass(frozen=True)
class Maker:
    """Creates the callback for one entry of `config.callbacks`, anew for each run."""

    entry: dict[str, Any]  # the kind and the options, as the config gives them
    target: Any  # the class or the function
    options: dict[str, Any]

    @property
    def may_stop(self) -> bool:
        """Whether the callback stops its run by returning True."""
        return bool(getattr(self.target, "may_stop", True))

    @property
    def has_state(self) -> bool:
        """Whether a resume must show the callback the run's earlier rows."""
        return inspect.isclass(self.target)

    def __call__(self) -> Callable[[Event], object]:
        options = copy.deepcopy(self.options)  # or runs would share a list among them
        if self.has_state:
            return self.target(**options)
        return functools.partial(self.target, **options)


def callback_makers(settings: Settings) -> dict[str, Maker]:
    """Returns a maker for each callback in the settings, by name. Creates none of them.

    Raises:
        UserError: If a callback cannot be found, or does not take its options.
    """
    entries = dict(settings.callbacks or {})
    if settings.tensorboard:
        entries.setdefault("tensorboard", {})
    makers = {}
    for name, entry in entries.items():
        try:
            if entry is not None:
                makers[name] = _maker(name, entry)
        except UserError as error:
            raise UserError(f"In the callback {name!r}: {error}") from error
    return makers


def _maker(name: str, entry: Any) -> Maker:
    if not isinstance(entry, Mapping):
        raise UserError(
            f"Give a class, a function, or a dict with one as its kind and its options: {entry!r}."
        )
    kind, options = kind_and_options(dict(entry), default=name)
    if ":" not in kind and kind not in BUILT_IN:
        hint = "Give your class or function as its kind, or name it as module:name."
        raise unknown_name("kind", kind, BUILT_IN, hint)
    target = BUILT_IN.get(kind) or load_object(kind)
    if target is TensorBoard and importlib.util.find_spec("tensorboardX") is None:
        raise UserError("TensorBoard's files need `pip install tensorboardX`.")
    return Maker(dict(entry), target, _checked_options(kind, target, options))


def _checked_options(kind: str, target: Any, options: dict[str, Any]) -> dict[str, Any]:
    if not _handles_events(target):
        raise UserError(
            f"{kind} must be a function of an event, or a class with a method __call__(event)."
        )
    signature = inspect.signature(target)
    event = () if inspect.isclass(target) else (None,)
    parameters = list(signature.parameters.values())[len(event) :]
    known = [x.name for x in parameters if x.kind in _BY_NAME]
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters)
    if not takes_any and (unknown := options.keys() - known):
        raise unknown_name("option", min(unknown), known, "" if known else f"{kind} takes none.")
    try:
        signature.bind(*event, **options)
    except TypeError as error:
        raise UserError(f"{kind} cannot be called: {error}.") from error
    fields = dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()
    typed = {x.name: options[x.name] for x in fields if x.name in options}
    return options | checked_values(target, typed, "option") if typed else options


def _handles_events(target: Any) -> bool:
    if not inspect.isclass(target):
        return inspect.isfunction(target)
    return any("__call__" in vars(base) for base in target.__mro__ if base is not Callback)
