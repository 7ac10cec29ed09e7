"""The choices that turn an environment's observations into stacks of frames."""

import dataclasses
from typing import Any, Self

DEFAULT_SIZE = 84  # of rendered images


@dataclasses.dataclass(frozen=True)
class Pixels:
    """How an environment is seen with `--pixels`. Give one to `env_maker`.

    Attributes:
        image_size: The side of the square images, or None for the default.
        grayscale: Whether images are made grey.
        camera: The camera's number or name, or None for the task's usual one.
        frame_stack: How many of the latest images an observation has.
        proprioception: Whether the environment's own observation comes beside rendered images.
    """

    image_size: int | None = None
    grayscale: bool = False
    camera: int | str | None = None
    frame_stack: int = 3
    proprioception: bool = False

    @classmethod
    def of(cls, settings: Any) -> Self | None:
        """Returns the choices in a `Settings`, or None if it has no `pixels`.

        Args:
            settings: Any object with `pixels`, and with an attribute for each field here.
        """
        chosen = {x.name: getattr(settings, x.name) for x in dataclasses.fields(cls)}
        return cls(**chosen) if settings.pixels else None
