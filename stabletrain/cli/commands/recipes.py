"""`stabletrain recipes`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def recipes(
    name: Annotated[str | None, Argument(help="The recipe to print or copy.")] = None,
    to: Annotated[Path | None, Option(help="Copy it to this new file.")] = None,
) -> None:
    """List the shipped recipes, print one, or copy one to edit."""
    from stabletrain.config.resolve import find_yaml
    from stabletrain.storage.outputs import writable
    from stabletrain.utils.errors import UserError
    from stabletrain.utils.files import write_text
    from stabletrain.utils.resources import bundled, yaml_names

    shelf = bundled("recipes")
    if name is None:
        if to:
            raise UserError("Name the recipe to copy, as in: stabletrain recipes doom/irp --to mine.yaml")
        for shipped in yaml_names(shelf):
            purpose = (shelf / f"{shipped}.yaml").read_text(encoding="utf-8").splitlines()[0]
            print(f"{shipped:23}{purpose.removeprefix('# ')}")
        return
    path = find_yaml(name, [shelf], "recipe")
    if to is None:
        print(path.read_text(encoding="utf-8"), end="")
        return
    to = writable(to / path.name if to.expanduser().is_dir() else to, "--to")
    write_text(to, path.read_text(encoding="utf-8"))
    print(f"Wrote {to}. Run it with: stabletrain train {to}")
