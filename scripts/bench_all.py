"""Run the benchmark beside the peers, and rewrite its tables and pictures in README.md and docs/.

Run it on a quiet machine. With --quick it changes no page, unless --into names a copy.
"""

import os
import platform
import re
import subprocess
import sys
import sysconfig
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from textwrap import fill

from benching import REGION, TIMING, parser_for

from drcli.binding.job import current_isa
from drcli.resources import available_cpus

SCRIPTS = Path(__file__).resolve().parent
PARTS = sorted({path.stem.removeprefix("bench_") for path in SCRIPTS.glob("bench_*.py")} - {"all"})
PEERS = ("NumPy", "SciPy", "ortools", "scikit-learn", "pandas", "h5py", "safetensors")


def processor() -> str:
    if sys.platform == "darwin":
        return first_line("sysctl", "-n", "machdep.cpu.brand_string")
    named = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def first_line(*command: str) -> str:
    return subprocess.check_output(command, text=True).splitlines()[0]


def installed(package: str) -> str | None:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return None


def machine() -> str:
    compiler = (os.environ.get("CC") or sysconfig.get_config_var("CC")).split()[0]
    text = (
        f"The machine: {available_cpus()} CPUs of {processor()}, with the instruction set "
        f"{current_isa()}, under {platform.system()}. The software: "
        f"{first_line(compiler, '--version')}, Python {platform.python_version()}, "
        f"{', '.join(filter(None, map(installed, PEERS)))}. {TIMING}"
    )
    return f"<!-- bench:machine -->\n\n{fill(text, 100, break_on_hyphens=False)}\n\n<!-- /bench -->"


def run_part(part: str, arguments: list[str]) -> str | None:
    """What it printed, or None if it failed."""
    command = [sys.executable, SCRIPTS / f"bench_{part}.py", *arguments]
    # A BLAS thread that spins after a peer's call would take a core from the next run.
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    start, lines = time.monotonic(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    print(f"{part}: took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return None if process.returncode else "".join(lines)


def rewrite(root: Path, printed: str) -> None:
    fresh = {match[1]: match[0] for match in REGION.finditer(printed)}
    pages = {page: page.read_text() for page in (root / "README.md", *root.glob("docs/*.md"))}
    places = [name for text in pages.values() for name in REGION.findall(text)]
    for name in fresh:
        if (count := places.count(name)) != 1:
            sys.exit(f"the region {name} is in the docs {count} times; mark it exactly once")
    for page, text in pages.items():
        if (new := REGION.sub(lambda match: fresh.get(match[1], match[0]), text)) != text:
            page.write_text(new)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all, which are {' '.join(PARTS)}")
    parser.add_argument("--into", type=Path, help="the checkout to rewrite; default: this one")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(PARTS)}")
    root = options.into or (None if options.quick else SCRIPTS.parent)
    if root and not (root / "README.md").is_file():
        parser.error(f"--into {root}: no README.md there; name a copy of the checkout")
    options.figures = options.figures or (root and root / "docs" / "figures")
    arguments = ["--quick"] if options.quick else []
    for name in ("data", "fashion", "model", "figures"):
        if path := getattr(options, name):
            if not path.exists():
                parser.error(f"--{name} {path}: not found")
            arguments.append(f"--{name}={path}")
    failed = []
    for part in options.parts or PARTS:
        printed = run_part(part, arguments)
        if printed is None:
            failed.append(part)
        elif root:
            rewrite(root, machine() + printed)
    if failed:
        sys.exit(f"failed, and left as they were in the docs: {', '.join(failed)}")


if __name__ == "__main__":
    main()
