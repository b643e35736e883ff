"""Pickled sessions and options name their classes by this module."""

from insitu._ort import *  # noqa: F403
