"""Draw a picture of what rounding to the nearest and what drcli do to a table's sums.

Usage: python scripts/figure_sums.py [FILE]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import drcli

TABLE = np.array(
    [
        [2.4, 1.3, 4.3, 3.0],
        [0.4, 3.4, 2.4, 1.8],
        [1.6, 2.7, 0.9, 4.8],
        [3.6, 0.6, 1.4, 2.4],
    ]
)
SEED = 1
INK, PLAIN = "#222222", ("#ECEFF1", "#222222")
KEPT, BROKEN = ("#D6EAF8", "#005A8D"), ("#C8441B", "white")


def with_sums(table: np.ndarray) -> np.ndarray:
    table = np.column_stack([table, table.sum(1)])
    return np.vstack([table, table.sum(0)])


def panel(axis, title: str, table: np.ndarray) -> None:
    full, wanted = with_sums(table), with_sums(TABLE)
    height, width = TABLE.shape
    is_original, broken = table is TABLE, 0
    for (row, col), value in np.ndenumerate(full):
        is_sum, ink = row == height or col == width, INK
        if is_sum:
            is_kept = np.isclose(value, wanted[row, col])
            broken += not is_kept
            paint, ink = PLAIN if is_original else KEPT if is_kept else BROKEN
            axis.add_patch(Rectangle((col - 0.46, row - 0.44), 0.92, 0.88, color=paint, lw=0))
        text = f"{value:.{int(is_original and not is_sum)}f}"
        weight = "bold" if is_sum else "normal"
        axis.text(col, row, text, ha="center", va="center", size=13, color=ink, weight=weight)
    sums = height + width + 1
    verdict = f"{broken} of {sums} sums are wrong" if broken else f"All {sums} sums are kept"
    color = INK if is_original else BROKEN[0] if broken else KEPT[1]
    caption = "Sums of rows and columns are shaded" if is_original else verdict
    axis.text(width / 2, height + 1, caption, ha="center", va="center", size=11, color=color)
    axis.set_title(title, size=13, color=INK, weight="bold")
    axis.set(xlim=(-0.7, width + 0.7), ylim=(height + 1.3, -0.5))
    axis.axis("off")


def main() -> None:
    default = Path(__file__).resolve().parents[1] / "docs" / "figures" / "sums.png"
    tables = {
        "A table": TABLE,
        "Each entry to the nearest": drcli.round(TABLE, method="nearest"),
        "drcli round": drcli.round(TABLE, seed=SEED),
    }
    figure = Figure((9.6, 2.9), layout="constrained")
    for axis, (title, table) in zip(figure.subplots(1, 3), tables.items(), strict=True):
        panel(axis, title, table)
    figure.savefig(sys.argv[1] if sys.argv[1:] else default, dpi=120)


if __name__ == "__main__":
    main()
