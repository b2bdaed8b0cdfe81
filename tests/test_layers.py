"""The package's shape: imports run one way."""

import ast
from graphlib import TopologicalSorter

from support import ROOT

LAYERS = [
    "cli",
    "sweep export",
    "training play",
    "report",
    "evaluation",
    "loading",
    "methods",
    "models metrics data geometry",
    "storage",
    "config utils",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "stabletrain").rglob("*.py")
}


def imports():
    """Each importing module, with the module that it imports. Imports inside functions count too."""
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                inner = [f"{node.module}.{alias.name}" for alias in node.names]
                yield from ((module, name if name in MODULES else node.module) for name in inner)


def part(module):
    return [*module.split("."), ""][1]


OURS = {(one, other) for one, other in imports() if other.startswith("stabletrain.") and part(one) in DEPTH}


def test_imports_run_one_way():
    assert {part(module) for module in MODULES} - DEPTH.keys() == {"", "__main__"}
    assert ("training", "evaluation") in {(part(one), part(other)) for one, other in OURS}
    assert not {(one, other) for one, other in OURS if DEPTH[part(other)] < DEPTH[part(one)]}


def test_no_files_import_each_other_or_an_old_path():
    graph = TopologicalSorter()
    for one, other in OURS:
        graph.add(one, other)
    assert len(list(graph.static_order())) > 100  # a cycle raises
    assert not {other for _, other in OURS} - MODULES.keys()


def test_only_training_knows_lightning_and_only_a_backbones_folder_knows_it():
    assert {part(one) for one, other in imports() if other.startswith("lightning")} == {"training"}
    for backbone in (
        f"stabletrain.models.{path.parent.name}" for path in ROOT.glob("stabletrain/models/*/checkpoint.py")
    ):
        assert not {one for one, other in OURS if other.startswith(backbone) and not one.startswith(backbone)}
