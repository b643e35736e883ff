"""The folder of compiled models, and the hash of all that goes into one, which names its entry."""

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

_PIECE_BYTES = 8 << 20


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


def compile_with_cache(
    source: _core.Source, interface: Interface, options: Options, cache: Cache, feed: Feed = ()
) -> _core.Model:
    source = source.with_feed(feed)
    entry = ""
    folder = _folder_for(cache)
    with contextlib.suppress(Error, OSError):
        if folder and source.format != "artifact" and _is_private(folder):
            entry = str(folder.absolute() / _key_for(source, interface, feed, options))
    return _core.Model(source, options, False, None, entry)
