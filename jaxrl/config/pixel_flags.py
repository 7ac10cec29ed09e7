"""The flags that make observations images, or let them keep their structure."""
# ruff: noqa: RUF009 (`flag` makes a dataclass field)

import dataclasses
from typing import Literal

from jaxrl.config.flag_types import Camera, flag
from jaxrl.config.source_flags import WITH_ENV
from jaxrl.fields import Count


@dataclasses.dataclass(frozen=True)
class PixelFlags:
    """The part of `Settings` that docs/pixels.md describes."""

    pixels: bool = flag(
        False,
        "learn from images, which are stored as uint8, each once: the environment's own if its "
        "observations have any, and otherwise rendered ones; see docs/pixels.md",
        fixed=True,
    )
    image_size: Count | None = flag(
        None,
        "the side of the square images, with --pixels. By default 84, or the size of the "
        "environment's own images",
        fixed=True,
        only=WITH_ENV,
    )
    grayscale: bool = flag(False, "make images grey, with --pixels", fixed=True, only=WITH_ENV)
    camera: Camera | None = flag(
        None,
        "the number or the name of the camera, with --pixels. By default the task's usual one",
        fixed=True,
        only=WITH_ENV,
    )
    frame_stack: Count = flag(
        3, "how many of the latest images an observation has, with --pixels", fixed=True
    )
    proprioception: bool = flag(
        False,
        "give the agent the environment's own observation beside the rendered images",
        fixed=True,
        only=WITH_ENV,
    )
    keep_structure: bool = flag(
        False,
        "give networks a Dict or Tuple observation as it is, and not as one flat vector. "
        "--pixels always does",
        fixed=True,
        only=WITH_ENV,
    )
    frames_on: Literal["device", "host"] | None = flag(
        None,
        "where replay keeps its images: device or host. By default they go to the host only if "
        "they do not fit on the GPU. It changes no draw",
        only="online",
    )
