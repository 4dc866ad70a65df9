"""The model file as a ZIP archive: one JSON document, and the bytes of each array."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

FORMAT, VERSION = "gpuforest", 1
DOCUMENT = "gpuforest.json"
# Where a ZIP archive gives the name of its first member.
FIRST_NAME = slice(30, 30 + len(DOCUMENT))
BYTES_PER_READ = 1 << 18

Members = Mapping[str, NDArray[np.uint8]]


class ModelFileError(ValueError):
    """A file that `gpuforest.load` cannot use. The message says why."""


def write(path: str | os.PathLike[str], document: dict[str, Any], members: Members) -> None:
    """Either the whole file arrives, or whatever was at `path` stays."""
    text = json.dumps({"format": FORMAT, "version": VERSION, **document}, allow_nan=False)
    with _replacing(Path(path).resolve()) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content.data)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {path}, which is not a regular file.")
    draft = path.with_name(f".gpuforest-{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, NDArray[np.uint8]]]:
    """The document and the other members, each checked against its CRC."""
    foreign = ModelFileError(f"{path} is not a gpuforest model file.")
    with open(path, "rb") as file:
        head = file.read(FIRST_NAME.stop)
        if len(head) < FIRST_NAME.stop and head[:4] in b"PK\3\4":
            raise ModelFileError(f"{path} is truncated: it has only {len(head)} bytes.")
        if head[FIRST_NAME] != DOCUMENT.encode():
            raise foreign
        if not zipfile.is_zipfile(file):
            raise ModelFileError(f"{path} is truncated: the index at its end is missing.")
        with _finding_corruption(path):
            archive = zipfile.ZipFile(file)
            _check_sizes(archive, os.fstat(file.fileno()).st_size)
            document = json.loads(archive.read(DOCUMENT))
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise foreign
        if (version := document.get("version")) != VERSION:
            raise ModelFileError(
                f"{path} has format version {version!r}, from a newer gpuforest. This release "
                f"reads version {VERSION}: upgrade it."
            )
        with _finding_corruption(path):
            others = (info for info in archive.infolist() if info.filename != DOCUMENT)
            return document, {info.filename: _read_member(archive, info) for info in others}


@contextmanager
def _finding_corruption(path: str | os.PathLike[str]) -> Iterator[None]:
    """zipfile reports a damaged archive by whichever error the damage happens to cause."""
    try:
        yield
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError) as error:
        raise ModelFileError(f"{path} is corrupted: {error}") from error


def _check_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    """No file may make us allocate more than its own size."""
    members = archive.infolist()
    if any(info.compress_type != zipfile.ZIP_STORED for info in members):
        raise ValueError("a member is marked as compressed")
    if sum(info.file_size for info in members) > file_size:
        raise ValueError("its members claim more bytes than it has")


def _read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> NDArray[np.uint8]:
    """In pieces, so that no array is ever in memory twice."""
    content = np.empty(info.file_size, dtype=np.uint8)
    with archive.open(info) as member:
        for start in range(0, len(content), BYTES_PER_READ):
            content.data[start : start + BYTES_PER_READ] = member.read(BYTES_PER_READ)
    return content
