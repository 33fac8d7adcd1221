"""What docs/architecture.md says of the package."""

import ast
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import drcli

PACKAGE = Path(drcli.__file__).parent

# A module may import from its own package, and from the layers below its own.
LAYERS = [
    ["__main__"],
    ["cli", "sklearn"],
    ["api", "plotting"],
    ["streaming"],
    ["formats"],
    ["tables", "networks"],
    ["sampling", "training"],
    ["rounding"],
    ["crossing", "frames"],
    ["edits"],
    ["binding", "cluster"],
    ["table", "tensor", "options", "selection", "stopwatch"],
    ["sums", "resources"],
    ["labels", "sets", "slurm"],
    ["arrays", "errors", "_native"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("drcli."))


def test_imports_go_one_way():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for other in set(imported_parts(path)) - {own, "__version__"}:
            if DEPTH.get(other, -1) <= DEPTH[own]:
                upward.append(f"{path.relative_to(PACKAGE)} imports {other}")
    assert not sorted(upward)


def test_arrays_need_no_optional_package():
    optional = ["pandas", "polars", "xarray", "pyarrow", "sklearn", "onnx", "matplotlib"]
    code = f"""
import sys, drcli
drcli.check([[0.5, 0.5]], drcli.round([[0.5, 0.5]]))
drcli.sample([1, 2, 3], 1)
drcli.sgd([[0.0], [1.0], [2.0]], [0.5, 1.5, 2.5]).predict([[3.0]])
print([name for name in {optional} if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def public_functions():
    for name in drcli.__all__:
        own = getattr(drcli, name)
        if inspect.isfunction(own):
            yield pytest.param(own, id=name)
    for name, method in inspect.getmembers(drcli.Model, inspect.isroutine):
        if not name.startswith("_"):
            yield pytest.param(method, id=f"Model.{name}")


@pytest.mark.parametrize("function", list(public_functions()))
def test_a_public_function_documents_itself_with_an_example_that_runs(
    function, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text, signature = inspect.getdoc(function), inspect.signature(function)
    section = re.search(r"^Parameters\n-+\n(.*?)\n\w+\n-+\n", text, re.M | re.S)[1]
    described = set(re.findall(r"\w+", " ".join(re.findall(r"^[\w*][^:\n]*", section, re.M))))
    assert signature.parameters.keys() - {"self"} <= described
    assert str(signature.return_annotation) not in ("typing.Any", "Any")
    assert "\nReturns\n" in text or str(signature.return_annotation) == "None"
    example = doctest.DocTestParser().get_doctest(text, {"drcli": drcli}, "example", None, None)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    assert attempted and not failed
