"""The container format: a zip archive of one JSON manifest and NumPy arrays. docs/files.md describes it."""

from __future__ import annotations

import functools
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ..exceptions import DamagedFileError, TooLargeError
from ..utils.diagnostics import skip_accuracy_checks
from ..utils.memory import require_memory

if TYPE_CHECKING:
    from ..annotations import FilePath


FORMAT_NAME = "zfit_relkde"
FORMAT_VERSION = 3

_MANIFEST_NAME = "manifest.json"
_MAX_MANIFEST_BYTES = 2**24
_MAX_ARCHIVE_BYTES = 2**35
_WORKING_COPIES = 3
_ZIP_HEADER_BYTES = 30


def write_archive(file: IO[bytes], content: Mapping[str, Any], arrays: Sequence[np.ndarray]) -> None:
    manifest = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "written_by": version("zfit_relkde"), **content}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zip_file:
        zip_file.writestr(_MANIFEST_NAME, json.dumps(manifest, allow_nan=False))
        for index, array in enumerate(arrays):
            with zip_file.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


class Archive:
    """An open file, which messages call `name`. `read_array(index)` reads each array once, on first use."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        zip_file, self.manifest = _read_manifest(file, name)
        self.name = name
        self.version: int = self.manifest["version"]
        if self.version > FORMAT_VERSION:
            raise ValueError(
                f"The file {name} has format version {self.version}, newer than this release's {FORMAT_VERSION}. "
                "Upgrade zfit_relkde."
            )
        _validate_size(zip_file, name)
        self.read_array = functools.cache(functools.partial(_read_array, zip_file))

    @contextmanager
    def report_damage(self) -> Iterator[None]:
        """Convert any error of decoding to a `DamagedFileError`, except for a lack of memory or of a library."""
        try:
            with skip_accuracy_checks():  # the density passed them before it was saved
                yield
        except DamagedFileError, TooLargeError, ImportError, MemoryError:
            raise
        except Exception as error:
            raise DamagedFileError(f"The file {self.name} is damaged: {error!r}") from error


@contextmanager
def open_archive(path: FilePath) -> Iterator[Archive]:
    with open(os.path.expanduser(path), "rb") as file:
        yield Archive(file, repr(os.fspath(path)))


def _read_manifest(file: IO[bytes], name: str) -> tuple[zipfile.ZipFile, Any]:
    """Return the zip file and its manifest. A damaged file and a foreign one get different errors."""
    file.seek(_ZIP_HEADER_BYTES)
    starts_with_manifest = file.read(len(_MANIFEST_NAME)) == _MANIFEST_NAME.encode()
    try:
        zip_file = zipfile.ZipFile(file)
        if zip_file.getinfo(_MANIFEST_NAME).file_size > _MAX_MANIFEST_BYTES:
            raise ValueError(f"its manifest declares more than {_MAX_MANIFEST_BYTES} bytes")
        manifest = json.loads(zip_file.read(_MANIFEST_NAME))
        if isinstance(manifest, dict) and manifest.get("format") == FORMAT_NAME:
            return zip_file, manifest | {"version": int(manifest["version"])}
    except Exception as error:
        if starts_with_manifest:
            raise ValueError(f"The file {name} is truncated or damaged: {error!r}.") from error
    raise ValueError(f"The file {name} was not written by zfit_relkde's `save`. See `load_meerkat` and `load_hist`.")


def _validate_size(zip_file: zipfile.ZipFile, name: str) -> None:
    byte_count = sum(member.file_size for member in zip_file.infolist())
    if byte_count > _MAX_ARCHIVE_BYTES:
        raise ValueError(
            f"The file {name} declares {byte_count / 1e9:.3g} GB, above the limit of {_MAX_ARCHIVE_BYTES / 1e9:.3g} GB."
        )
    require_memory(_WORKING_COPIES * byte_count / 8, f"The file {name}", "Load it on a larger machine.")


def _read_array(zip_file: zipfile.ZipFile, index: int) -> np.ndarray:
    """Return the array of this `index`. Its header is checked before any memory is allocated."""
    member = zip_file.getinfo(f"arrays/{index}.npy")
    with zip_file.open(member) as file:
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.kind not in "fiu" or math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"an array declares the size {shape} of {dtype}, which is not what it holds")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
