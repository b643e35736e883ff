"""A folder of compiled models, each named by a hash of all that went into it.

It needs no lock. An entry appears whole or not at all, and never changes while a model maps it, so
any process may add or remove one at any time. A cache that fails costs only a compile.
"""

import contextlib
import dataclasses
import hashlib
import os
from pathlib import Path
from typing import TypeAlias

from insitu import _core
from insitu._errors import Error
from insitu._interface import Feed, Interface
from insitu._options import Options

Cache: TypeAlias = bool | str | os.PathLike[str] | None

_DEFAULT_LIMIT = 4 << 30
_MOST_ENTRIES = 4096
_PIECE_BYTES = 8 << 20
_ENTRY_PATTERN = "[0-9a-f]" * 64 + ".insitu"


def _folder_for(cache: Cache) -> Path | None:
    if cache is False:
        return None
    if cache is not None and cache is not True:
        return Path(cache)
    chosen = os.environ.get("INSITU_CACHE")
    if chosen and chosen != "off":
        return Path(chosen)
    if chosen and not cache:
        return None
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "insitu", "models")


def _is_private(folder: Path) -> bool:
    """Entries are native code, so nobody else may be able to put one there."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    return status.st_uid == os.geteuid() and status.st_mode & 0o002 == 0


def _hash_contents(contents: bytes | Path) -> list[bytes]:
    """The same for a file as for its bytes. Large ones are hashed in pieces, on several threads."""
    if isinstance(contents, Path) and not contents.is_file():
        raise FileNotFoundError(contents)

    def hash_piece(start: int) -> bytes:
        if isinstance(contents, bytes):
            return hashlib.sha256(memoryview(contents)[start : start + _PIECE_BYTES]).digest()
        digest = hashlib.sha256()
        with contents.open("rb") as file:
            file.seek(start)
            for _ in range(_PIECE_BYTES >> 17):
                digest.update(file.read(1 << 17))
        return digest.digest()

    size = len(contents) if isinstance(contents, bytes) else contents.stat().st_size
    starts = range(0, size, _PIECE_BYTES)
    if len(starts) <= 2:
        return [*map(hash_piece, starts)]
    from concurrent.futures import ThreadPoolExecutor  # It is slow to import.

    with ThreadPoolExecutor(_core.resolve_threads(0)) as pool:
        return [*pool.map(hash_piece, starts)]


def _key_for(source: _core.Source, interface: Interface, feed: Feed, options: Options) -> str:
    form, _, contents, constants, path, _ = source.fields()
    external = [Path(path).parent / file for file in interface.external_files] if path else []
    threads = _core.resolve_threads(options.threads or 0)
    parts = (
        Path(_core.__file__).with_name("_build.sha256").read_bytes(),
        _core.describe_host(),
        dataclasses.replace(options, threads=threads, poison=False, flush_subnormals=False),
        form,
        [_hash_contents(each) for each in (Path(path) if path else contents, *external)],
        [(c.dtype, c.shape, _hash_contents(c.tobytes())) for c in constants],
        feed,
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _trim(folder: Path) -> None:
    """Removes the entries that were used longest ago, until the rest fit."""
    limit = os.environ.get("INSITU_CACHE_BYTES", "")
    room = int(limit) if limit.isdecimal() else _DEFAULT_LIMIT
    entries = []
    for entry in folder.glob(_ENTRY_PATTERN):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat()
            entries.append((status.st_mtime_ns, status.st_size, entry))
    for newer, (_, size, entry) in enumerate(sorted(entries, reverse=True)):
        if size <= room and newer < _MOST_ENTRIES:
            room -= size
        else:
            entry.unlink(missing_ok=True)


def compile_with_cache(
    source: _core.Source, interface: Interface, options: Options, cache: Cache, feed: Feed = ()
) -> _core.Model:
    source = source.with_feed(feed)
    entry = None
    folder = _folder_for(cache)
    with contextlib.suppress(Error, OSError):
        if folder and source.format != "artifact" and _is_private(folder):
            entry = folder / f"{_key_for(source, interface, feed, options)}.insitu"
            os.utime(entry)
            return _core.Model(source, options, True, _core.Source.open(str(entry)))

    model = _core.Model(source, options, False, None)
    if entry and model.is_compiled:
        with contextlib.suppress(Error, OSError):
            model.save(str(entry))
            _trim(entry.parent)
    return model
