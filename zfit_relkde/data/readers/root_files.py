"""ROOT files and the TTrees and RNTuples in them, through uproot."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ...utils.lazy_imports import is_instance
from .column_source import ColumnSource, format_name_suggestions
from .paths import expand_glob, get_file_id, require_existing_path, wrap_read_errors

_ENTRIES_PER_READ = 2**20
_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_MISSING_TREE_HINT = "To skip files without it, give uproot.iterate(files, branches, allow_missing=True) as the sample."

# Both capture the file and the object. The second allows any suffix, but does not split at "C:" or "https://".
_ROOT_SUFFIX_LOCATION = re.compile(r"(.*\.root[^:/\\]*):(.+)")
_ANY_SUFFIX_LOCATION = re.compile(r"(.{2,}):([^:/\\][^:]*)")


def is_uproot_source(source: Any) -> bool:
    """Return whether `source` is a TTree, an RNTuple or a directory that uproot has opened."""
    is_rntuple = is_instance(source, "uproot.models.RNTuple", "Model_ROOT_3a3a_RNTuple")
    return is_rntuple or is_instance(source, "uproot", "TTree", "ReadOnlyDirectory")


def split_location(location: str | os.PathLike[str]) -> tuple[str, str | None]:
    """Return the path and the object name, or None, of "file.root:object". A URL or a drive keeps its colons."""
    text = os.fspath(location)
    match = _ROOT_SUFFIX_LOCATION.fullmatch(text) or _ANY_SUFFIX_LOCATION.fullmatch(text)
    return (match[1], match[2]) if match else (text, None)


@contextmanager
def open_root_file(path: str) -> Iterator[Any]:
    """Open the ROOT file at `path` for reading, and yield its top-level uproot directory."""
    import uproot

    require_existing_path(path)
    with wrap_read_errors(f"Cannot read {path!r} as a ROOT file"):
        if os.path.isfile(path) and not os.path.getsize(path):
            raise ValueError("it is empty")
        if path.lower().endswith((".csv", ".txt")):
            raise ValueError("read text with pandas, and give the DataFrame")
        directory = uproot.open({path: None}, array_cache=None)  # the dict stops uproot from splitting at colons
    with directory:
        yield directory


def get_class_names(directory: Any) -> dict[str, str]:
    """Return the ROOT class name of every object under `directory`, by its path without a cycle number."""
    with wrap_read_errors(f"The file {directory.file_path!r} is damaged or truncated"):
        return directory.classnames(cycle=False)


def read_root_object(directory: Any, name: str | None, class_prefixes: Sequence[str], kind: str, hint: str = "") -> Any:
    """Return the object `name` in `directory`, whose class name must start with one of the `class_prefixes`.

    Error messages call the object a `kind`, such as "tree". `hint` is appended if the object does not exist.
    """
    path = directory.file_path
    candidates = [
        key for key, class_name in get_class_names(directory).items() if class_name.startswith(tuple(class_prefixes))
    ]
    if name is None:
        raise ValueError(f"Name a {kind} of {path}, as in 'file.root:{kind}'. Its {kind}s are {candidates}.")
    name_without_cycle = name.strip("/").partition(";")[0]
    if name_without_cycle not in candidates:
        suggestions = format_name_suggestions(name, candidates)
        raise ValueError(f"The file {path!r} has no {kind} {name!r}. {suggestions} {hint}".rstrip())
    with wrap_read_errors(f"The {kind} {name!r} of {path!r} is damaged or truncated"):
        return directory[name]


def iter_root_sources(location: str) -> Iterator[ColumnSource]:
    """Yield one source for each file that `location`, as in "pattern.root:tree", matches, opening one at a time."""
    pattern, tree_name = split_location(location)
    for path in expand_glob(pattern):
        with open_root_file(path) as directory:
            yield wrap_tree(directory, tree_name)


def wrap_tree(tree: Any, tree_name: str | None = None) -> ColumnSource:
    """Return the adapter for an uproot `tree` or, if that is a directory, for the tree `tree_name` in it."""
    if is_instance(tree, "uproot", "ReadOnlyDirectory"):
        tree = read_root_object(tree, tree_name, _TREE_CLASSES, "tree", _MISSING_TREE_HINT)
    origin = f"The tree {tree.name!r} of {tree.file.file_path!r}"
    with wrap_read_errors(f"{origin} is damaged or truncated"):
        branch_paths = _map_names_to_branch_paths(tree.keys())
    options = {"array_cache": None} if is_instance(tree, "uproot", "TTree") else {}

    def read_blocks(names: Sequence[str]) -> Iterator[Mapping[str, Any]]:
        for start in range(0, tree.num_entries, _ENTRIES_PER_READ):
            stop = min(start + _ENTRIES_PER_READ, tree.num_entries)
            with wrap_read_errors(f"{origin} is damaged, truncated or unreadable in {list(names)}"):
                block = {
                    name: tree[branch_paths[name]].array(entry_start=start, entry_stop=stop, **options)
                    for name in names
                }
            yield block

    file_path = tree.file.file_path
    tree_path = tree.object_path.partition(";")[0]  # earlier cycles hold the same events
    tree_ids = [(get_file_id(file_path), tree_path)] if isinstance(file_path, str) else []
    return ColumnSource(branch_paths, read_blocks, origin, tree_ids)


def _map_names_to_branch_paths(paths: Sequence[str]) -> dict[str, str]:
    """Return each of the branch `paths` under all its names: "a/b", "a.b" as in ROOT and, if unambiguous, "b"."""
    base_names = [path.rpartition("/")[2] for path in paths]
    base_name_counts = Counter(base_names)
    by_base_name = {name: path for name, path in zip(base_names, paths, strict=True) if base_name_counts[name] == 1}
    by_dotted_name = {path.replace("/", "."): path for path in paths}
    by_path = {path: path for path in paths}
    return by_base_name | by_dotted_name | by_path
