"""Refuses a PyTorch that the back end was not tested with, since it relies on private names."""

import re

import torch

from insitu._errors import Error

OLDEST, NEWEST = (2, 13), (2, 16)


class VersionError(Error, ImportError):
    """The installed PyTorch is not one that insitu supports."""


def require_supported(version: str) -> None:
    if not OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST:
        oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST, NEWEST))
        raise VersionError(
            f"insitu supports PyTorch {oldest} to {newest}, but this is {version}. "
            f"Run: pip install 'torch=={newest}.*'"
        )


require_supported(torch.__version__)
