"""One panel for each kind of plot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from drcli.errors import InputError
from drcli.plotting.runs import ReportedRun, run_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("stages", "loss", "loss-time", "validation", "speedup")
_PANEL_INCHES = (5.5, 4.0)
_LONGEST_LABEL = 40


def plot(
    reports: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    kind: str | Sequence[str] | None = None,
) -> "Figure":
    """Draw reports as `--report` writes them. It needs matplotlib.

    Parameters
    ----------
    reports : dict or list
        One parsed report, a list of them, or a mapping from labels to reports.
    kind : str or list, optional
        One or more of "stages", "loss", "loss-time", "validation" and "speedup". By default, all
        that the reports allow.

    Returns
    -------
    matplotlib.figure.Figure
        With one panel for each kind.

    Examples
    --------
    >>> import drcli
    >>> report = {"format_version": 1, "threads": 2, "seconds": {"read": 0.2, "compute": 1.5}}
    >>> [axes.get_title() for axes in drcli.plot(report).axes]
    ['Time by stage']
    """
    if isinstance(reports, Mapping) and "format_version" in reports:
        reports = [reports]
    if not isinstance(reports, Mapping):
        reports = {f"run {number}": report for number, report in enumerate(reports, 1)}
    runs = [run_of(str(name), report) for name, report in reports.items()]
    kinds = _choose_kinds(runs, kind)
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("plots need matplotlib; pip install matplotlib") from None
    columns, rows = min(len(kinds), 2), (len(kinds) + 1) // 2
    width, height = _PANEL_INCHES
    size = (width * columns + 1, max(height, 0.25 * len(runs)) * rows)
    figure = Figure(figsize=size, layout="constrained")
    for place, name in enumerate(kinds, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.spines[["top", "right"]].set_visible(False)
        _PANELS[name](axes, runs)
    return figure


def _choose_kinds(runs: Sequence[ReportedRun], kind: str | Sequence[str] | None) -> list[str]:
    if not runs:
        raise InputError("there is no report to draw")
    lacks = {}
    if not any(run.history for run in runs):
        lacks["loss"] = lacks["loss-time"] = "a report of drcli sgd"
    if not any(run.validation for run in runs):
        lacks["validation"] = "a report of drcli sgd that searched for its penalty"
    if not _scaling_curves(runs):
        lacks["speedup"] = "reports of one job on different --threads"
    wanted = list(dict.fromkeys([kind] if isinstance(kind, str) else kind or ()))
    for name in wanted:
        if name not in KINDS:
            raise InputError(f"unknown kind {name!r}; use one of {', '.join(KINDS)}")
        if name in lacks:
            raise InputError(f"--kind {name} needs {lacks[name]}")
    return wanted or [name for name in KINDS if name not in lacks]


def _label(text: str) -> str:
    """matplotlib would read dollar signs as mathematics, and drop a label that starts with _."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    text = text if len(text) <= _LONGEST_LABEL else "…" + text[-_LONGEST_LABEL:]
    text = " " + text if text.startswith("_") else text
    return text.replace("$", r"\$")


def _draw_stages(axes: Any, runs: Sequence[ReportedRun]) -> None:
    from matplotlib import colormaps

    colours = [*colormaps["tab20"](range(0, 20, 2)), *colormaps["tab20"](range(1, 20, 2))]
    starts = [0.0] * len(runs)
    for number, part in enumerate(dict.fromkeys(part for run in runs for part in run.parts)):
        widths = [run.parts.get(part, 0.0) for run in runs]
        style = {"label": _label(part), "color": colours[number % len(colours)]}
        axes.barh(range(len(runs)), widths, 0.6, left=starts, **style)
        starts = [start + width for start, width in zip(starts, widths, strict=True)]
    axes.set_yticks(range(len(runs)), [_label(run.name) for run in runs])
    axes.set(title="Time by stage", xlabel="seconds", ylim=(len(runs), -1))
    axes.set_xlim(0, 1.03 * max(starts) or 1)
    axes.locator_params("x", nbins=5)
    if any(starts):
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _draw_loss(against: str, axes: Any, runs: Sequence[ReportedRun]) -> None:
    for run in runs:
        if run.history:
            points = ([point[key] for point in run.history] for key in (against, "loss"))
            axes.plot(*points, marker="." if len(run.history) < 30 else "", label=_label(run.name))
    losses = [point["loss"] for run in runs for point in run.history if point["loss"] > 0]
    if losses and max(losses) > 10 * min(losses):
        axes.set_yscale("log")
    axes.set(title=f"Loss against {against}", xlabel=against, ylabel="training loss")
    axes.locator_params("x", nbins=5)
    axes.legend(frameon=False)


def _draw_validation(axes: Any, runs: Sequence[ReportedRun]) -> None:
    """A ring marks the penalty that was chosen."""
    positive, shows_zero = [], False
    for run in runs:
        for name, trials in run.validation.items():
            penalties, losses = zip(*sorted(trials), strict=True)
            [curve] = axes.plot(penalties, losses, marker=".", label=f"{_label(run.name)}: {name}")
            chosen = run.penalties[name]
            ring = {"facecolors": "none", "edgecolors": curve.get_color()}
            axes.scatter(chosen, np.interp(chosen, penalties, losses), s=120, **ring)
            positive += [penalty for penalty in penalties if penalty > 0]
            shows_zero = shows_zero or 0 in (chosen, penalties[0])
    if shows_zero:
        axes.set_xscale("symlog", linthresh=min(positive, default=1))
    else:
        axes.set_xscale("log")
    axes.set(title="Validation curve", xlabel="penalty", ylabel="validation loss")
    axes.legend(frameon=False)


def _scaling_curves(runs: Sequence[ReportedRun]) -> list[list[ReportedRun]]:
    jobs = defaultdict(list)
    for run in runs:
        if run.compute_seconds > 0 and run.threads > 0:
            jobs[tuple(run.job.items())].append(run)
    return [group for group in jobs.values() if len({run.threads for run in group}) > 1]


def _draw_speedup(axes: Any, runs: Sequence[ReportedRun]) -> None:
    """Each job against its own fewest threads. Repeated runs count by their median."""
    ideals, ticks = set(), set()
    for group in _scaling_curves(runs):
        threads = sorted({run.threads for run in group})
        times = [median(run.compute_seconds for run in group if run.threads == n) for n in threads]
        first = min(group, key=lambda run: run.threads)
        label = f"against {_label(first.name)}"
        axes.plot(threads, [times[0] / time for time in times], marker="o", label=label)
        ideals.add(threads[0])
        ticks.update(threads)
    for fewest in ideals:
        label = "ideal" if fewest == min(ideals) else ""
        axes.plot([fewest, max(ticks)], [1, max(ticks) / fewest], ":", color="grey", label=label)
    axes.set(title="Speed-up of compute", xlabel="threads", ylabel="speed-up", ylim=(0, None))
    axes.set_xticks(sorted(ticks))
    axes.legend(frameon=False)


_PANELS: dict[str, Any] = {
    "stages": _draw_stages,
    "loss": partial(_draw_loss, "samples"),
    "loss-time": partial(_draw_loss, "seconds"),
    "validation": _draw_validation,
    "speedup": _draw_speedup,
}
