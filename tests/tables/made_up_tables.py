"""Seeded tables as statistical offices publish them, with the truth about every cell."""

import itertools
from dataclasses import dataclass, field

import numpy as np

PLACES = "Alder Birch Cedar Damson Elm Fir Gorse Hazel Ivy Juniper Larch Maple Oak Pine"
MISLEADING = ["All Saints", "Totnes", "Sumner", "Both Bridges", "Netley", "Overall Park"]
MARKS = ["x", "<5", "[c]", "..", "[REDACTED]"]


@dataclass
class Side:
    """The rows or the columns. Each one's formula is its coefficients on the leaves."""

    labels: list = field(default_factory=list)  # a tuple of texts for each
    formulas: list = field(default_factory=list)
    equations: list = field(default_factory=list)  # (total, {part: sign})
    named: list = field(default_factory=list)  # the totals that may have a remainder
    leaves: int = 0
    titles: tuple = ()

    def leaf(self, *labels):
        self.leaves += 1
        return self.add(labels, {self.leaves - 1: 1})

    def add(self, labels, formula):
        self.labels.append(labels)
        self.formulas.append(formula)
        return len(self.labels) - 1

    def total(self, labels, parts, is_named=False):
        parts = parts if isinstance(parts, dict) else dict.fromkeys(parts, 1)
        formula = {}
        for part, sign in parts.items():
            for leaf, factor in self.formulas[part].items():
                formula[leaf] = formula.get(leaf, 0) + sign * factor
        total = self.add(labels, formula)
        self.equations.append((total, parts))
        self.named += [total] if is_named else []
        return total

    def arranged(self, order):
        place = {old: new for new, old in enumerate(order)}
        self.labels, self.formulas = (
            [own[at] for at in order] for own in (self.labels, self.formulas)
        )
        self.equations = [
            (place[total], {place[part]: sign for part, sign in parts.items()})
            for total, parts in self.equations
        ]
        self.named = [place[total] for total in self.named]
        return self

    def matrix(self):
        matrix = np.zeros((len(self.labels), self.leaves), np.int64)
        for row, formula in zip(matrix, self.formulas, strict=True):
            row[list(formula)] = list(formula.values())
        return matrix


def _pick(random, choices):
    return choices[random.integers(len(choices))]


def _places(random):
    names = [
        f"{a}{b}" for a in PLACES.split() for b in ("ton", "by", "field", " Bay")
    ] + MISLEADING * 2
    return iter(dict.fromkeys(random.permutation(names).tolist()))


def _block(side, order, parts, labels, is_named, first):
    total = side.total(labels, parts, is_named)
    return total, [total, *order] if first else [*order, total]


def flat_rows(random, named):
    side, names, count = Side(), _places(random), random.integers(4, 15)
    kind = _pick(random, ["name", "year", "fips", "id", "age"])
    side.titles = {
        "name": ("district",),
        "year": ("year",),
        "fips": ("fips", "county"),
        "id": ("zone_id",),
        "age": ("age",),
    }[kind]
    for at in range(count):
        side.leaf(
            *{
                "name": [next(names)],
                "year": [str(2005 + at)],
                "fips": [f"{1001 + 2 * at:05}", next(names)],
                "id": [str(101 + 3 * at + at % 2)],
                "age": [f"{5 * at}-{5 * at + 4}" if at else "0"],
            }[kind]
        )
    order = list(range(count))
    if random.random() < 0.7:
        is_named = named or kind in ("year", "id", "age")
        labels = [""] * (len(side.titles) - 1) + ["Total" if is_named else "Woodland"]
        order = _block(side, order, order, tuple(labels), is_named, random.random() < 0.3)[1]
    return side.arranged(order)


def nested_rows(random, named):
    side, names, first = Side(), _places(random), random.random() < 0.4
    has_regions = named and random.random() < 0.5
    side.titles = ("region", "district") if has_regions else ("area",)
    order, subtotals = [], []
    for region in ("North", "East", "South", "West")[: random.integers(2, 5)]:
        outer = [region] if has_regions else []
        size = random.integers(1 if subtotals else 2, 6)
        parts = [side.leaf(*outer, next(names)) for _ in range(size)]
        label = "Total" if has_regions else f"{region} total" if named else region
        total, lines = _block(side, parts, parts, (*outer, label), named, first)
        order += lines
        subtotals.append(total)
    if random.random() < 0.8:
        labels = (
            ("Total", _pick(random, ["", "Total"]))
            if has_regions
            else ("Total" if named else "Woodland",)
        )
        order = _block(side, order, subtotals, labels, named, first)[1]
    return side.arranged(order)


def crossed(random, named, axes):
    """`axes` has for each its title, its labels and its total's label when that is not named."""
    side, places, levels = Side(titles=tuple(axis[0] for axis in axes)), {}, []
    for _, labels, unnamed in axes:
        total = [] if random.random() < 0.2 else ["Total" if named else unnamed]
        levels.append((labels, total, total + labels if random.random() < 0.4 else labels + total))
    for labels in itertools.product(*(own + total for own, total, _ in levels)):
        summed = [at for at, label in enumerate(labels) if label in levels[at][1]]
        each = [
            [places[(*labels[:at], own, *labels[at + 1 :])] for own in levels[at][0]]
            for at in summed
        ]
        places[labels] = side.total(labels, each[0], named) if each else side.leaf(*labels)
        side.equations += [(places[labels], dict.fromkeys(parts, 1)) for parts in each[1:]]
    return side.arranged([places[own] for own in itertools.product(*(own[2] for own in levels))])


def crossed_rows(random, named):
    axes = [
        ("area", list(itertools.islice(_places(random), random.integers(3, 6))), "Woodland"),
        _pick(random, [("sex", ["Male", "Female"], "Persons"), ("sex", ["1", "2"], "0")]),
        ("age", ["0-14", "15-64", "65+"], "All ages"),
    ]
    return crossed(random, named, axes[: random.integers(2, 4)])


def columns(random, named):
    side = Side()
    kind = _pick(random, ["one", "plain", "total", "total", "nested", "twice", "change", "levels"])
    total, first = ("Total",) if named else ("Residents",), random.random() < 0.4
    if kind == "levels":
        axes = [("", ["Urban", "Rural"], "Country"), ("", ["Men", "Women"], "Persons")]
        return crossed(random, named, axes)
    names = {"one": ["count"], "change": ["2019", "2020", "2021"]}.get(kind)
    names = names or _pick(
        random,
        [
            ["owned", "rented", "other"],
            ["cd", "dvd", "vinyl"],
            ["men", "women"],
            ["bus", "school", "rail"],
        ],
    )
    order = [side.leaf(name) for name in names]
    if kind == "change":
        order.append(side.total(("change",), {2: 1, 0: -1}))
    elif kind == "nested":
        inner, order = _block(side, order, order, ("Subtotal" if named else "Core",), named, first)
        other = side.leaf("unknown")
        order = _block(side, [*order, other], [inner, other], total, named, first)[1]
    elif kind in ("total", "twice"):
        whole, order = _block(side, order, order, total, named and kind == "total", first)
        if kind == "twice":
            side.leaves += 1
            young = side.add(("young",), {side.leaves - 1: 1})
            order += [young, side.add(("old",), side.formulas[whole] | {side.leaves - 1: -1})]
            side.equations.append((whole, dict.fromkeys(order[-2:], 1)))
    return side.arranged(order)


@dataclass
class MadeUp:
    rows: Side
    columns: Side
    values: np.ndarray  # rows × columns, NaN under a mark
    marks: dict
    shares: list  # (name, decimals, function of the values)
    step: float

    def lines(self):
        left, depth = len(self.rows.titles), len(self.columns.labels[0])
        for level in range(depth):
            last = level == depth - 1
            yield [
                *(self.rows.titles if last else [""] * left),
                *(labels[level] for labels in self.columns.labels),
                *(name if last else "Derived" for name, *_ in self.shares),
            ]
        for row, labels in enumerate(self.rows.labels):
            cells = [
                self.marks.get((row, at), f"{own:.10g}") for at, own in enumerate(self.values[row])
            ]
            shares = [f"{of(self.values)[row]:.{decimals}f}" for _, decimals, of in self.shares]
            yield [*labels, *cells, *shares]

    def text(self):
        return "".join(",".join(line) + "\n" for line in self.lines())

    def faults(self, text):
        """Judge an output by the three promises."""
        old, new = list(self.lines()), [line.split(",") for line in text.splitlines()]
        left, top = len(self.rows.titles), len(self.columns.labels[0])
        if new[:top] != old[:top] or [own[:left] for own in new] != [own[:left] for own in old]:
            yield "a label changed"
            return
        for row, column in self.marks:
            if new[top + row][left + column] != self.marks[row, column]:
                yield "a mark changed"
            new[top + row][left + column] = "nan"
        numbers = np.array([[float(cell or "nan") for cell in own[left:]] for own in new[top:]])
        values, shares = np.hsplit(numbers, [self.values.shape[1]])
        if (np.abs(values / self.step - np.rint(values / self.step)) > 1e-6).any():
            yield "a number is not on the step"
        if (np.abs(values - self.values) > self.step - 1e-9).any():
            yield "a number moved by a step"
        for side, before, after in (
            (self.rows, self.values, values),
            (self.columns, self.values.T, values.T),
        ):
            for total, parts in side.equations:
                misses = [
                    own[total] - list(parts.values()) @ np.nan_to_num(own[list(parts)])
                    for own in (before, after)
                ]
                if ((np.abs(misses[0]) < 1e-9) & (np.abs(misses[1]) > 1e-9)).any():
                    yield f"{side.labels[total]} no longer adds up"
        for (name, decimals, of), stated in zip(self.shares, shares.T, strict=True):
            if not np.allclose(stated, of(values), rtol=0, atol=0.51 * 10.0**-decimals):
                yield f"{name} is not that of the rounded numbers"


def made_up(seed):
    random = np.random.default_rng(seed)
    across = columns(random, random.random() < 0.6)
    # One column of small numbers cannot show which rows are totals, unless their names do.
    named = random.random() < 0.6 or across.leaves < 2
    down = _pick(random, [flat_rows, flat_rows, nested_rows, crossed_rows])(random, named)
    is_small = named and len(across.named) == len(across.equations) and random.random() < 0.5
    leaves = random.integers(*((6, 60) if is_small else (300, 9000)), (down.leaves, across.leaves))
    if any(labels == ("young",) for labels in across.labels):
        leaves[:, -1] //= 20
    values = (down.matrix() @ leaves @ across.matrix().T).astype(float)
    spoiler = _pick(random, ["", "", "rest", "perturbed", "marks", "decimals"])
    marks, shares = {}, []
    is_leaf = [[len(own) == 1 for own in side.formulas] for side in (down, across)]
    if spoiler == "rest" and len(across.equations) == len(across.named):
        values[:, across.named] += (down.matrix() @ random.integers(0, 9, down.leaves))[:, None]
    elif spoiler == "perturbed" and len(across.equations) == 0:
        values[down.named] += random.integers(-2, 3, values[down.named].shape)
    elif spoiler == "decimals":
        values /= 10
    elif spoiler == "marks":
        cells = np.argwhere(np.outer(*is_leaf))
        for row, column in random.permutation(cells)[: 1 + (len(cells) > 20)].tolist():
            marks[row, column], values[row, column] = _pick(random, MARKS), np.nan
    if not marks and random.random() < 0.4:
        part = is_leaf[1].index(True)
        counted = np.array(is_leaf[0]) & ~np.isin(
            range(len(values)), [own for own, _ in down.equations]
        )
        wholes = [total for total, parts in across.equations if min(parts.values()) > 0]
        if wholes:
            name = _pick(random, ["share", "% of all", "p"])
            decimals, factor = (1, 100) if "%" in name else (4, 1)
            shares.append((name, decimals, lambda v: factor * v[:, part] / v[:, wholes[-1]]))
        elif spoiler != "perturbed":
            shares.append(("Percent", 2, lambda v: 100 * v[:, part] / v[counted, part].sum()))
    return MadeUp(down, across, values, marks, shares, 1 if spoiler == "decimals" else 5)
