"""Imports point down, inside functions too."""

import ast
import graphlib
import subprocess
import sys

from chapters import ROOT

import hyperstrip as hs

#: A part may import those on earlier lines.
LAYERS = [
    {"errors"},
    {"support"},
    {"activations"},
    {"models"},
    {"network", "data", "plotting"},
    {"read", "reference"},
    {"geometry", "experiments"},
    {"commands"},
    {"cli"},
    {"__main__"},
]
MODULES = {
    ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in (ROOT / "src", ROOT / "book/lib")
    for path in folder.rglob("*.py")
}


def imported_by(module):
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {name if name in MODULES else node.module for name in inner}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
    return names & MODULES.keys()


def test_no_imports_form_a_circle():
    order = graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_each_part_imports_only_those_below_it():
    height = {f"hyperstrip.{part}": n for n, parts in enumerate(LAYERS) for part in parts}
    for module in MODULES:
        for other in imported_by(module):
            importer, used = (".".join(name.split(".")[:2]) for name in (module, other))
            if importer != used and "hyperstrip." in importer and "hyperstrip." in used:
                assert height[used] < height[importer], f"{module} imports {other}"


def test_the_training_loop_knows_nothing_of_a_users_code():
    reached, todo = set(), {"hyperstrip.experiments.training"}
    while todo:
        reached |= todo
        todo = set().union(*map(imported_by, todo)) - reached
    assert "hyperstrip.experiments.building" in reached
    assert not [module for module in reached if ".own" in module]


def test_the_library_never_imports_the_book():
    for module in MODULES:
        if module.partition(".")[0] == "hyperstrip":
            assert "hyperstrip_book" not in MODULES[module].read_text(), module


def test_the_three_short_files_load_no_engine():
    script = """
import sys
from torch import nn
from hyperstrip import activations, models, reference
functions = reference.skelex(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), ((0, 1), (0, 1)))
reference.boundex(functions), functions[0].plot()
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    engine = {"numba", *(f"hyperstrip.{part}" for part in ("geometry", "network", "read"))}
    assert "hyperstrip.reference" in loaded and not loaded & engine


def test_no_test_file_imports_another():
    for path in ROOT.glob("tests/*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", node.names[0].name)
                assert not module.startswith(("test_", "conftest")), path


def test_the_changelog_and_the_citation_have_the_packages_version():
    assert (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].startswith(f"{hs.__version__}\n")
    assert f"\nversion: {hs.__version__}\n" in (ROOT / "CITATION.cff").read_text()
