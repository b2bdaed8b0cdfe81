"""Finding the code that registers methods, backbones, distances and data formats.

Only the user decides what is imported: by installing a package that has an entry point, or by naming a module.
A recipe or a checkpoint never does.
"""

import pkgutil
import sys
from collections.abc import Collection, Iterable
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path

from stabletrain.utils.errors import UserError, summary

GROUP = "stabletrain.plugins"
named: list[str] = []
"""What `--import` has named, for the commands that this one starts."""
_searched = False


def import_bundled(package: str, module: str) -> None:
    """Import `module` of each folder in one of our packages, in the order of their names."""
    for folder in pkgutil.iter_modules(import_module(package).__path__):
        if folder.ispkg:
            import_module(f"{package}.{folder.name}.{module}")


def import_for(package: str, names: Collection[str]) -> None:
    """Import one of our packages if it has a file called one of `names`, which then adds its own settings."""
    spec = find_spec(package) if names else None
    if spec and any(module.name in names for module in pkgutil.iter_modules(spec.submodule_search_locations)):
        import_module(package)


def import_installed() -> None:
    """Load the entry points of `GROUP`, once."""
    global _searched
    if _searched:
        return
    _searched = True  # first, since a plug-in may call what calls this
    for entry in metadata.entry_points(group=GROUP):
        try:
            entry.load()
        except ImportError as error:
            raise UserError(
                f"The plug-in {entry.value} cannot be imported: {summary(error)}. Mend or uninstall it."
            ) from error


def import_named(modules: Iterable[str]) -> None:
    """Each is a module's name, for which the working folder is searched too, or the path of a `.py` file."""
    for given in modules:
        path = Path(given).expanduser().absolute()
        folder, name = (path.parent, path.stem) if given.endswith(".py") else (Path.cwd(), given)
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise UserError(f"--import {given}: {summary(error)}. Give a module's name, or its file.") from error
        named.append(given)


def claim(registered: Iterable[str], name: str, kind: str) -> None:
    """Refuse a name that cannot be a setting, or that is taken."""
    if not (isinstance(name, str) and name.isidentifier() and name.islower() and not name.startswith("_")):
        raise UserError(f'A {kind} needs a name in lower case, as in @stabletrain.register_{kind}("my_{kind}").')
    if name in registered:
        raise UserError(f"A {kind} called {name} is already registered. Choose another name.")
