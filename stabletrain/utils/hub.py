"""Local paths and Hugging Face Hub references: `hf://[datasets/]owner/repo[@revision][/path]`.

A mistyped path looks just like `owner/repo/path`, and names of private folders must not leave the machine. So
without `hf://`, only what is known to be a repository is asked of the Hub.
"""

import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Any

from stabletrain.utils.errors import UserError, summary

SCHEME = "hf://"
DATASETS = f"{SCHEME}datasets/"
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_REFERENCE = re.compile(rf"(?:{DATASETS}|{SCHEME})?({_REPOSITORY})(?:@([^/]+))?(?:/(.+?))?/?")
_PUBLISHERS = ("eloialonso", "facebook", "openmmlab")  # of the weights that our recipes and defaults name


def _is_known(repo: str) -> bool:
    """Whether `repo` is a repository, as far as can be told without the network."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    return repo.partition("/")[0] in _PUBLISHERS or cached.is_dir()


def hub_repository(reference: str) -> str | None:
    """`owner/repo`, if `reference` can only be on the Hub. What might be a local path gives None."""
    match = _REFERENCE.fullmatch(reference)
    if match and (reference.startswith(SCHEME) or (_is_known(match[1]) and not Path(reference).exists())):
        return match[1]
    return None


def is_reachable(reference: str) -> bool:
    """Whether it is a path that exists, or on the Hub."""
    return Path(reference).expanduser().exists() or hub_repository(reference) is not None


def _missing(reference: str, setting: str, otherwise: str) -> UserError:
    """Say that a path does not exist, and offer the nearest name at the place where it goes wrong."""
    path = Path(reference).expanduser()
    wrong = next((part for part in (*reversed(path.parents), path) if not part.exists()), path)
    close = get_close_matches(wrong.name, [entry.name for entry in wrong.parent.glob("*")], n=1)
    meant = wrong.with_name(close[0]) / path.relative_to(wrong) if close else None
    offer = f"Did you mean {meant}? " if meant and meant.exists() else ""
    return UserError(f"{setting}: {reference} does not exist. {offer}Give a path, or {otherwise}.")


def require_exists(reference: str, setting: str) -> re.Match[str] | None:
    """Refuse what is neither a path that exists nor worth asking the Hub for. Gives the parts of the latter.

    `hf://` may be left out where the reference does not begin with a local folder, and either names a revision or a
    repository that is known: one that was downloaded before, or one of the publishers' whose weights we use.
    """
    local, explicit = Path(reference).expanduser(), reference.startswith(SCHEME)
    if local.exists() and not explicit:
        return None
    match = _REFERENCE.fullmatch(reference)
    if not match or (not explicit and Path(local.parts[0]).exists()):
        raise _missing(reference, setting, f"{SCHEME}owner/repo/path")
    if not (explicit or match[2] or _is_known(match[1])):
        raise _missing(reference, setting, f"{SCHEME}{reference} if it is on the Hugging Face Hub")
    return match


def locate(reference: str, setting: str, patterns: Callable[[PurePosixPath], list[str]]) -> Path:
    """The local path that `reference` names, after downloading `patterns(path in the repo)` if need be."""
    if not (match := require_exists(reference, setting)):
        return Path(reference).expanduser()
    repo, revision, inner = match[1], match[2], PurePosixPath(match[3] or ".")
    explicit = reference.startswith(SCHEME)
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError

    kind: dict[str, Any] = {"repo_type": "dataset"} if reference.startswith(DATASETS) else {}
    try:
        path = Path(snapshot_download(repo, revision=revision, allow_patterns=patterns(inner), **kind)) / inner
    except GatedRepoError as error:
        raise UserError(
            f"{setting}: the repository {repo} is gated. Ask for access on its page on the Hugging Face Hub, and log "
            "in with `hf auth login`. Or give a local copy."
        ) from error
    except Exception as error:  # the client raises its own types, its HTTP library's and OSError
        hint = f" A dataset's address is {DATASETS}{repo}." * (setting == "data.path" and not kind)
        raise UserError(
            f"{setting}: {reference} {'' if explicit else 'is no local path, and '}cannot be downloaded from "
            f"the Hugging Face Hub: {summary(error)}. Check the name and the connection, or give a local copy.{hint}"
        ) from error
    if not path.exists():
        raise UserError(f"{setting}: the repository {repo} has no {inner}. Check the path.")
    return path


def pretrained_source(name: str, setting: str) -> str:
    """What to give transformers' `from_pretrained` for a setting that takes a folder or a Hub name.

    That function asks the Hub about any folder that it cannot find. Here `owner/repo` is the usual spelling of a
    Hub name, so it passes unless `owner` is a local folder.
    """
    local, repo = Path(name).expanduser(), name.removeprefix(SCHEME)
    if local.exists():
        return str(local)
    if re.fullmatch(_REPOSITORY, repo) and (repo != name or not Path(local.parts[0]).exists() or _is_known(repo)):
        return repo
    raise _missing(name, setting, f"{SCHEME}owner/repo")
