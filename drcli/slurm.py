"""The memory that Slurm granted on this node, from the variables that it sets."""

import os
import re


def granted_megabytes() -> int:
    """0 if no variable says."""
    components = range(_number("HET_SIZE"))
    if not components:
        return _grant("")
    return max(_grant(f"_HET_GROUP_{n}") for n in _own_components(components))


def _own_components(components: range) -> list[int]:
    """The components of a heterogeneous job in which this process may be running.

    The job's plain variables are the first component's, wherever a task runs. Nothing tells apart
    components that share a node, so the largest grant is taken, lest a job that fits be refused.
    """
    job = _text("JOB_ID")
    by_job = [n for n in components[1:] if job and _text(f"JOB_ID_HET_GROUP_{n}") == job]
    node = os.environ.get("SLURMD_NODENAME", "")
    by_node = [n for n in components if _lists(_text(f"JOB_NODELIST_HET_GROUP_{n}"), node)]
    is_task = _text("STEP_ID") or _text("STEP_NUM_TASKS")  # the batch script runs in the first
    return by_job or (by_node if is_task else by_node[:1]) or [0]


def _grant(ending: str) -> int:
    per_node, per_cpu = _number(f"MEM_PER_NODE{ending}"), _number(f"MEM_PER_CPU{ending}")
    return per_node or per_cpu * _number("CPUS_ON_NODE")


def _lists(nodes: str, node: str) -> bool:
    """Whether a list such as `gpu1,rack[1-2]n[01-08,12]` has this node."""
    for item in re.findall(r"(?:[^,[]|\[[^]]*])+", nodes):
        pieces = re.split(r"\[([^]]*)]", item)
        match = re.fullmatch(r"(\d+)".join(map(re.escape, pieces[::2])), node)
        if match and all(map(_is_within, match.groups(), pieces[1::2])):
            return True
    return False


def _is_within(number: str, ranges: str) -> bool:
    spans = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return any(int(first) <= int(number) <= int(last or first) for first, last in spans)


def _text(name: str) -> str:
    return os.environ.get(f"SLURM_{name}", "")


def _number(name: str) -> int:
    return int(_text(name)) if _text(name).isdecimal() else 0
