"""The part of the build that pyproject.toml cannot express: the C library, in an abi3 wheel."""

from setuptools import setup

setup(
    cffi_modules=["native/build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
