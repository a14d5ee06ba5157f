"""The .lprof file: a ZIP of manifest.json and one Parquet file for each table."""

import io
import itertools
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import msgspec
import polars as pl

from .._decode.source import Source
from .._model.errors import InputError
from .._model.machine_text import as_texts, from_texts
from .._model.manifest import FORMAT_VERSION, Manifest
from .._model.recording import Recording
from .._model.schema import REFERENCES, REQUIRED_TABLES, SCHEMAS, conform
from .atomic import replacing
from .guard import MANIFEST, Output
from .upgrade import upgrade_manifest, upgrade_table

_DAMAGE = (
    OSError,
    zipfile.BadZipFile,
    KeyError,
    ValueError,
    EOFError,
    NotImplementedError,
    RuntimeError,
    OverflowError,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)
_IS_TREE = (
    pl.col("span").eq_missing(pl.int_range(pl.len()))
    & pl.col("parent").is_between(0, pl.col("span") - 1).fill_null(True)
    & pl.col("launched_by").is_between(0, pl.len().cast(pl.Int64) - 1).fill_null(True)
)
MOST_MANIFEST_BYTES = 64 * 2**20
MOST_ACTIVITIES = 64


class _Version(msgspec.Struct):
    format_version: int


def save(recording: Recording, path: Path, read: Collection[Path] = ()) -> None:
    with replacing(path, Output.PROFILE, read) as file, zipfile.ZipFile(file, "w") as archive:
        _write(recording, archive, "")
        for number, activity in enumerate(recording.activities):
            _write(activity, archive, _folder(number))


def _folder(activity: int) -> str:
    return f"activities/{activity}/"


def _write(recording: Recording, archive: zipfile.ZipFile, folder: str) -> None:
    fields = msgspec.to_builtins(recording.manifest) | {"machine": as_texts(recording.manifest.machine)}
    archive.writestr(folder + MANIFEST, msgspec.json.format(msgspec.json.encode(fields)))
    for name in SCHEMAS:
        parquet = io.BytesIO()
        recording[name].write_parquet(parquet)
        archive.writestr(f"{folder}{name}.parquet", parquet.getvalue())


def load(source: Source) -> Recording:
    """The bytes are read now, so the file may then be replaced. Each table is decoded when it is first used."""
    path = source.path
    try:
        file = source.plain_file
        content = file.read_bytes() if file else source.content
        archive = zipfile.ZipFile(io.BytesIO(content))
        # A damaged length in the archive's directory can swallow the entries after it.
        end = content.rfind(b"PK\x05\x06")
        if int.from_bytes(content[end + 10 : end + 12], "little") not in (len(archive.infolist()), 0xFFFF):
            raise ValueError("its list of tables is incomplete")
        source.check_unpacked_size(sum(member.file_size for member in archive.infolist()), source.packed_size)
        # Opening checks each name against its second copy, so that a damaged name does not pass for an absent table.
        for member in archive.infolist():
            archive.open(member).close()
        recording, names = _read(archive, "", path), set(archive.namelist())
        folders = itertools.takewhile(lambda each: each + MANIFEST in names, map(_folder, range(MOST_ACTIVITIES)))
        recording.activities = [_read(archive, folder, path) for folder in folders]
    except (*_DAMAGE, msgspec.DecodeError) as error:
        raise _damaged(path, error) from None
    return recording


def _read(archive: zipfile.ZipFile, folder: str, path: Path) -> Recording:
    if archive.getinfo(folder + MANIFEST).file_size > MOST_MANIFEST_BYTES:
        raise ValueError("its manifest is over 64 MiB")
    text = archive.read(folder + MANIFEST)
    version = msgspec.json.decode(text, type=_Version).format_version
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this layerprof reads up to {FORMAT_VERSION}. "
            "Upgrade layerprof to open it."
        )
    manifest = upgrade_manifest(_manifest(text))
    absent = [name for name in SCHEMAS if f"{folder}{name}.parquet" not in archive.namelist()]
    if needed := [name for name in absent if name in REQUIRED_TABLES]:
        raise ValueError(f"it has no {needed[0]} table")

    def fetch(name: str) -> pl.DataFrame:
        if name in absent:
            return pl.DataFrame(schema=SCHEMAS[name])
        try:
            stored = upgrade_table(name, pl.read_parquet(archive.read(f"{folder}{name}.parquet")))
            dangling = [column for column in stored.columns if REFERENCES.get(column) in absent]
            frame = conform(stored.drop(dangling), SCHEMAS[name])
            _check_references(name, frame, recording)
        except _DAMAGE as error:
            raise _damaged(path, error) from None
        return frame

    recording = Recording(manifest, fetch)
    recording.saved = True
    return recording


def _manifest(text: bytes) -> Manifest:
    fields = msgspec.json.decode(text, type=dict)
    machine = msgspec.convert(fields.pop("machine", {}), dict[str, str])
    return msgspec.structs.replace(msgspec.convert(fields, Manifest), machine=from_texts(machine))


def _check_references(name: str, frame: pl.DataFrame, recording: Recording) -> None:
    for column in frame.columns:
        target = REFERENCES.get(column)
        if target and target != name and not frame[column].is_between(0, recording[target].height - 1).all():
            raise ValueError(f"{name}.{column} refers to a row that {target} lacks")
    if name == "spans" and not frame.select(_IS_TREE.all()).item():
        raise ValueError("its spans do not form a tree")


def _damaged(path: Path, error: BaseException) -> InputError:
    why = str(error).partition("\n")[0][:200].strip("\"'. ")
    return InputError(f"{path} is a damaged profile ({why}). Copy it again, or record it again.")
