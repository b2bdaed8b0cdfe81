"""Local paths and Hugging Face Hub references: `hf://owner/repo[@revision][/path]`."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from stabletrain.errors import UserError, summary

_REFERENCE = re.compile(r"(?:hf://)?(\w[\w.-]*/\w[\w.-]*)(?:@([^/]+))?(?:/(.+?))?/?")


def locate(reference: str, setting: str, patterns: Callable[[PurePosixPath], list[str]]) -> Path:
    """The local path that `reference` names, after downloading `patterns(path in the repo)` if need be.

    `hf://` may be left out where the reference does not begin with a local folder.
    """
    local = Path(reference).expanduser()
    if local.exists():
        return local
    match = _REFERENCE.fullmatch(reference)
    explicit = reference.startswith("hf://")
    if not match or (not explicit and Path(local.parts[0]).exists()):
        raise UserError(f"{setting}: {reference} does not exist. Give a path, or hf://owner/repo/path.")
    from huggingface_hub import snapshot_download

    repo, revision, inner = match[1], match[2], PurePosixPath(match[3] or ".")
    try:
        path = Path(snapshot_download(repo, revision=revision, allow_patterns=patterns(inner))) / inner
    except Exception as error:  # the client raises its own types, its HTTP library's and OSError
        raise UserError(
            f"{setting}: {reference} {'' if explicit else 'is no local path, and '}cannot be downloaded from "
            f"the Hugging Face Hub: {summary(error)}. Check the name and the connection, or give a local copy."
        ) from error
    if not path.exists():
        raise UserError(f"{setting}: the repository {repo} has no {inner}. Check the path.")
    return path
