"""The package keeps the layers of docs/architecture.md. Imports inside functions count too."""

import ast
import graphlib
import re
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "zfit_relkde"
LAYERS = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE)

# The functions that may import a later module when they are called.
DEFERRED_IMPORTS = {
    "compat.patches": {"_register_hs3_types"},
    "phase_spaces.four_body": {"flat"},
    "pdfs.coherent.coherent_sum": {"compute_fit_fractions"},
    "pdfs.base": {
        "at",
        "cdf",
        "conditional",
        "create_projection_pdf",
        "morph",
        "on",
        "quantile",
        "rename",
        "sample_conditional",
        "to_binned",
        "uncertainty",
        "variations",
    },
}


class Import(NamedTuple):
    importer: str
    module: str
    name: str
    function: str | None


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def get_layer(module):
    return module.partition(".")[0]


def iter_runtime_nodes(node, function=None):
    """Yield each node outside `if TYPE_CHECKING`, with the name of its outermost function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING":
            continue
        yield child, function
        yield from iter_runtime_nodes(child, function or (child.name if isinstance(child, ast.FunctionDef) else None))


def iter_imports(path):
    """Yield the imports of a file. This package's modules have no prefix, and those of others start with ':'."""
    importer = get_module_name(path)
    for node, function in iter_runtime_nodes(TREES[path]):
        if isinstance(node, ast.Import):
            yield from (Import(importer, f":{alias.name}", "", function) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(path.relative_to(ROOT).parts[:-1]))
            for alias in node.names:
                submodule = f"{module}.{alias.name}".removeprefix("zfit_relkde.")
                if submodule in MODULES and node.level:
                    yield Import(importer, submodule, "", function)
                else:
                    target = module.removeprefix("zfit_relkde.") if module.startswith("zfit_relkde") else f":{module}"
                    yield Import(importer, target, alias.name, function)


PATHS = [path for path in PACKAGE.rglob("*.py") if get_module_name(path) not in ("__init__", "annotations")]
TREES = {path: ast.parse(path.read_text("utf-8")) for path in PATHS}
MODULES = set(map(get_module_name, PATHS))
IMPORTS = [entry for path in PATHS for entry in iter_imports(path)]
INTERNAL_IMPORTS = [entry for entry in IMPORTS if not entry.module.startswith(":")]
ORDERED_IMPORTS = [
    entry for entry in INTERNAL_IMPORTS if entry.function not in DEFERRED_IMPORTS.get(entry.importer, ())
]


def test_architecture_page_lists_every_layer():
    assert set(map(get_layer, MODULES)) == set(LAYERS)


def test_no_package_imports_a_later_one():
    def get_rank(module):
        return LAYERS.index(get_layer(module))

    assert [entry for entry in ORDERED_IMPORTS if get_rank(entry.module) > get_rank(entry.importer)] == []


def test_modules_have_no_import_cycle():
    dependencies = {module: set() for module in MODULES}
    for entry in ORDERED_IMPORTS:
        dependencies[entry.importer].add(entry.module)
    assert set(graphlib.TopologicalSorter(dependencies).static_order()) == MODULES


def test_every_listed_deferred_import_exists():
    listed = {(module, function) for module, functions in DEFERRED_IMPORTS.items() for function in functions}
    assert listed <= {(entry.importer, entry.function) for entry in INTERNAL_IMPORTS}


def test_early_layers_import_no_tensorflow():
    early_layers = LAYERS[: LAYERS.index("compat")]
    slow_imports = [entry for entry in IMPORTS if re.match(r":(tensorflow|zfit)\b", entry.module)]
    assert [entry for entry in slow_imports if get_layer(entry.importer) in early_layers] == []


def test_only_compat_imports_private_modules_of_zfit_and_tensorflow():
    pattern = r":(tensorflow\.python|zfit\.(?!interface$))"
    assert {get_layer(entry.importer) for entry in IMPORTS if re.match(pattern, entry.module)} == {"compat"}


def test_format1_migration_imports_no_estimation_method():
    imported = {get_layer(entry.module) for entry in INTERNAL_IMPORTS if entry.importer.startswith("io.format1")}
    assert imported
    assert imported.isdisjoint({"estimation", "model_selection", "estimators"})


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def iter_member_accesses(tree):
    """Yield the receiver and the name of each attribute access, `getattr` and `hasattr` included."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=receiver, attr=name):
                yield ast.unparse(receiver), name
            case ast.Call(func=ast.Name("getattr" | "hasattr"), args=[receiver, ast.Constant(str(name)), *_]):
                yield ast.unparse(receiver), name


def get_defined_members(tree):
    members = {"_replace", "_asdict"}  # public methods of named tuples
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                members.add(name)
            case ast.Attribute(value=ast.Name("self"), attr=name, ctx=ast.Store()):
                members.add(name)
    return members


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer != "compat"])
def test_no_package_reads_private_members_of_another(layer):
    trees = [tree for path, tree in TREES.items() if get_layer(get_module_name(path)) == layer]
    defined_members = set().union(*map(get_defined_members, trees))
    foreign_accesses = [
        f"{receiver}.{name}"
        for tree in trees
        for receiver, name in iter_member_accesses(tree)
        if is_private(name) and name not in defined_members and receiver not in ("self", "cls", "super()")
    ]
    assert foreign_accesses == []
    assert [entry for entry in IMPORTS if get_layer(entry.importer) == layer and is_private(entry.name)] == []
