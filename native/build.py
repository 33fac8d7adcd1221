"""Describe the C library to cffi. Paths are relative to the project root, where setuptools runs."""

import re
from pathlib import Path

from cffi import FFI

NATIVE = Path("native")


def find(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in NATIVE.glob(pattern))


def declarations(header: str) -> str:
    """cffi runs no preprocessor, so the public headers use it only for guards and includes."""
    return re.sub(r"^#.*$", "", Path(header).read_text(encoding="utf-8"), flags=re.MULTILINE)


public_headers = find("dr.h") + find("*/api.h")

builder = FFI()
builder.cdef("\n".join(map(declarations, public_headers)))
builder.set_source(
    "drcli._native",
    "\n".join(f'#include "{Path(header).relative_to(NATIVE)}"' for header in public_headers),
    sources=find("*/*.c"),
    depends=find("**/*.h", "**/*.inc"),
    include_dirs=[str(NATIVE)],
    libraries=["m"],
    # Fused multiply-adds would make a rounding depend on the instruction set.
    extra_compile_args=[
        "-std=gnu11",
        "-O3",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-wrapv",  # Python's own flags ask for wrapping, which slows every indexed loop
        "-fvisibility=hidden",
        "-pthread",
    ],
    extra_link_args=["-pthread"],
)
