"""A folder of compiled models, each named by a hash of all that went into it.

It needs no lock. An entry appears whole or not at all, and is copied when it is loaded, so any
process may add or remove one at any time. A cache that fails costs only a compile.
"""

import contextlib
import dataclasses
import hashlib
import os
import time
from pathlib import Path
from typing import TypeAlias

from insitu import _core
from insitu._errors import Error
from insitu._interface import Feed, Interface
from insitu._options import Options

Cache: TypeAlias = bool | str | os.PathLike[str] | None

_DEFAULT_LIMIT = 4 << 30
_SECONDS_WORTH_KEEPING = 0.1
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


def _hash_file(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(path)
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _key_for(source: _core.Source, interface: Interface, feed: Feed, options: Options) -> str:
    form, name, contents, constants, path, _ = source.fields()
    files = [Path(path), *(Path(path).parent / file for file in interface.external_files)]
    # Two builds of one version may differ.
    build = os.stat(_core.__file__)
    threads = _core.resolve_threads(options.threads or 0)
    parts = (
        (_core.version, build.st_size, build.st_mtime_ns),
        _core.describe_target(options.cpu or ""),
        dataclasses.replace(options, threads=threads, poison=False, flush_subnormals=False),
        (form, os.path.basename(name), hashlib.sha256(contents).hexdigest()),
        [(c.dtype, c.shape, hashlib.sha256(c.tobytes()).hexdigest()) for c in constants],
        [_hash_file(file) for file in files] if path else [],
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
    for _, size, entry in sorted(entries, reverse=True):
        if size <= room:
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

    start = time.monotonic()
    model = _core.Model(source, options, False, None)
    wanted = cache is not None or time.monotonic() - start >= _SECONDS_WORTH_KEEPING
    if entry and wanted and model.is_compiled:
        with contextlib.suppress(Error, OSError):
            model.save(str(entry))
            _trim(entry.parent)
    return model
