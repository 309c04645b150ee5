"""Imports point down, inside functions too."""

import ast
import graphlib
from collections import Counter

from chapters import ROOT

#: A part may import those on earlier lines.
LAYERS = [
    {"errors"},
    {"support"},
    {"activations"},
    {"models", "network", "data", "plotting"},
    {"read"},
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


def test_no_two_modules_share_a_name():
    names = Counter(path.name for path in MODULES.values() if path.stem != "__init__")
    assert [name for name, count in names.items() if count > 1] == []
