"""Finds the result folder that a user means, even if the path names a study or its method."""

import os
from pathlib import Path

from jaxrl.errors import UserError, unknown_name
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.study_record import StudyRecord
from jaxrl.system.files import user_path

_MOST_LISTED = 8


def result_folder(given: str | os.PathLike[str]) -> ResultFolder:
    """Returns the result folder at a path that the user gave.

    The path of a study, or of one of its methods, stands for the only result folder that it holds.
    The path of a file, such as an exported policy, is passed through.

    Raises:
        UserError: If the path does not exist, or holds several result folders.
    """
    path = user_path(given)
    if path.is_file() or (path / "config.json").exists():
        return ResultFolder(path)
    found = []
    if study := StudyRecord.read(path):
        found = [path / x.path for x in study.points]
    elif study := StudyRecord.read(path.parent):
        named = (x for x in study.points if path.name in (x.method, Path(x.path).parts[0]))
        found = [path.parent / x.path for x in named]
    if len(found) > 1:
        listed = [str(folder) for folder in found[:_MOST_LISTED]]
        if len(found) > _MOST_LISTED:
            listed.append("...")
        raise UserError(
            "\n  ".join([f"{path} has {len(found)} result folders. Give one:", *listed])
        )
    if not (found or path.exists()):
        nearby = map(str, path.parent.glob("*"))
        raise unknown_name("folder", str(path), nearby, "There is no such folder or file.")
    return ResultFolder(found[0] if found else path)
