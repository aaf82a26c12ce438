"""Atomic file writes: an interrupted or concurrent write never loses existing data."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.readers.root_files import get_class_names, open_root_file

if TYPE_CHECKING:
    from ..annotations import FilePath

type ReplaceableClasses = Mapping[str, tuple[str, ...]]
"""For the name of each object to write, the prefixes of the ROOT classes that it may replace."""

_LOCK_TIMEOUT_SECONDS = 300
_ROOT_MAGIC_BYTES = b"root\0"


@contextmanager
def write_atomically(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` once it is complete and flushed to disk.

    Raises:
        FileExistsError: If `path` is a ROOT file.
    """
    target = _resolve_writable_path(path)
    if _is_root_file(target):
        raise FileExistsError(f"{os.fspath(path)!r} is a ROOT file, whose objects would be lost. Choose another path.")
    with _replace_on_success(target) as temporary_path:
        yield temporary_path


def update_root_file(path: FilePath, replaceable_classes: ReplaceableClasses, write: Callable[[Any], None]) -> None:
    """Call `write(uproot_file)` to add the objects named in `replaceable_classes` to the ROOT file at `path`.

    Existing objects of those names are replaced, and all others are preserved.

    Raises:
        FileExistsError: If a name conflicts with an object that it may not replace.
    """
    import uproot

    target = _resolve_writable_path(path)
    with _lock_file(target), _replace_on_success(target) as temporary_path:
        obsolete_keys, has_other_objects = _find_obsolete_keys(target, replaceable_classes)
        if not has_other_objects:
            with uproot.recreate(temporary_path) as file:
                write(file)
            return
        shutil.copyfile(target, temporary_path)
        with uproot.update(temporary_path) as file:
            # ROOT reads the first key of a name, and uproot would append the new one last.
            for key in obsolete_keys:
                directory_name, _, name = key.rpartition("/")
                directory = file[directory_name] if directory_name else file
                del directory[name]
            write(file)


def _resolve_writable_path(path: FilePath) -> Path:
    """Return the absolute `path` with symbolic links resolved, or raise OSError if it cannot be written."""
    target = Path(path).expanduser().resolve()
    prefix = f"Cannot write {os.fspath(path)!r}"
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{prefix}: its directory does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"{prefix}: it is a directory.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"{prefix}: it or its directory is read-only.")
    return target


def _is_root_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ROOT_MAGIC_BYTES)) == _ROOT_MAGIC_BYTES


@contextmanager
def _replace_on_success(target: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `target`, and rename it to `target` unless an exception occurs."""
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _lock_file(target: Path) -> Iterator[None]:
    """Hold an exclusive lock for `target`. A soft lock also works between the machines of a shared file system."""
    import filelock

    lock = filelock.SoftFileLock(target.with_name(f".{target.name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise TimeoutError(
            f"Another job is writing {target}: timed out after {_LOCK_TIMEOUT_SECONDS} s. If none is, delete "
            f"{lock.lock_file}."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _find_obsolete_keys(target: Path, replaceable_classes: ReplaceableClasses) -> tuple[list[str], bool]:
    """Return the keys in `target` that will be replaced, with cycle numbers, and whether it holds other objects."""
    if not target.exists() or not target.stat().st_size:
        return [], False
    with open_root_file(str(target)) as directory:
        existing_names = set(get_class_names(directory))
        class_names_by_key = directory.classnames(cycle=True)
    obsolete_keys = []
    for key, class_name in class_names_by_key.items():
        existing_name = key.rpartition(";")[0]
        for new_name, class_prefixes in replaceable_classes.items():
            replaces_other_class = new_name == existing_name and not class_name.startswith(class_prefixes)
            needs_directory = new_name.startswith(f"{existing_name}/") and not class_name.startswith("TDirectory")
            if replaces_other_class or needs_directory:
                raise FileExistsError(
                    f"{target} holds a {class_name} named {existing_name!r}, which {new_name!r} would hide or replace."
                )
        if existing_name in replaceable_classes:
            obsolete_keys.append(key)
    return obsolete_keys, not existing_names.issubset(replaceable_classes)
