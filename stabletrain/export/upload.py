"""Uploading a folder to a model repository on the Hugging Face Hub, without exposing or replacing anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, ModelInfo, get_token
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from stabletrain.utils.errors import RunError, UserError, summary
from stabletrain.utils.hub import SCHEME

_OF_A_NEW_REPOSITORY = {".gitattributes"}


class Destination:
    """`hf://owner/repo`, which must be new or empty, and as `public` or private as asked. It is checked at once."""

    def __init__(self, address: str, public: bool) -> None:
        self.repo, self.public, self.api = address.removeprefix(SCHEME).rstrip("/"), public, HfApi()
        try:
            validate_repo_id(self.repo)
            is_valid = "/" in self.repo
        except HFValidationError:
            is_valid = False
        if not is_valid:
            raise UserError(f"--to: {address} is no repository. Name one as {SCHEME}owner/repo.")
        if not get_token():
            raise UserError("--to: uploading needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")
        with self._explaining():
            try:
                self._check(self.api.model_info(self.repo))
            except RepositoryNotFoundError:
                return

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # the client raises its own types, its HTTP library's and OSError
            failure = f"--to: nothing was uploaded to {self.repo}: {summary(error)}."
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404):
                raise UserError(f"{failure} Check the owner's name, and that your token may write there.") from error
            if isinstance(error, ValueError):  # the Hub has refused the card's header
                raise UserError(f"{failure} Check --licence against the Hub's names, such as mit.") from error
            raise RunError(f"{failure} Check the connection, and repeat the command.") from error

    def _check(self, info: ModelInfo) -> None:
        if files := {file.rfilename for file in info.siblings or []} - _OF_A_NEW_REPOSITORY:
            raise UserError(
                f"--to: {self.repo} already holds {min(files)}, and nothing was overwritten. Name a new repository."
            )
        if not info.private and not self.public:
            raise UserError(f"--to: {self.repo} is public. Add --public to publish there, or name a new repository.")
        if info.private and self.public:
            raise UserError(f"--to: {self.repo} is private. Leave --public out, or change that on the Hub first.")

    def upload(self, folder: Path) -> str:
        """Send all its files as one commit, and give the repository's address."""
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        operations = [CommitOperationAdd(path.relative_to(folder).as_posix(), path) for path in files]
        with self._explaining():
            url = self.api.create_repo(self.repo, private=not self.public, exist_ok=True)
            self._check(info := self.api.model_info(self.repo))  # it may have appeared since the first check
            self.api.create_commit(self.repo, operations, commit_message="Add the model", parent_commit=info.sha)
        return str(url)
