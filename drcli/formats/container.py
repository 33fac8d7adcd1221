"""The former name of archive.py."""

from drcli.formats.archive import Archive as Container
from drcli.formats.archive import brief_list

__all__ = ["Container", "brief_list"]
