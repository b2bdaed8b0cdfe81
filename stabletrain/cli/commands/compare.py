"""`stabletrain compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def compare(
    words: Annotated[list[str], Argument(metavar="RUN... [out=FOLDER]", help="Run or evaluation folders.")],
    pool: Annotated[
        bool, Option(help="Give runs that differ only in `seed` one row, with intervals over seeds.")
    ] = True,
) -> None:
    """Write the paper's Table 1 and Figure 5 for scored runs."""
    from stabletrain.utils.errors import UserError

    outs = [word.removeprefix("out=") for word in words if word.startswith("out=")] or ["runs/comparison"]
    folders = [Path(word).expanduser() for word in words if not word.startswith("out=")]
    if not folders or not outs[-1]:
        raise UserError("Name the runs and a folder, as in: stabletrain compare runs/a runs/b out=table")
    from stabletrain.cli.paths import check_paths
    from stabletrain.storage.run_folders import output_folder

    output_folder(outs[-1], "compare")
    check_paths(local={f"run {number}": folder for number, folder in enumerate(folders, 1)})
    from stabletrain.report import comparison

    comparison.compare(folders, Path(outs[-1]).expanduser(), pool)
