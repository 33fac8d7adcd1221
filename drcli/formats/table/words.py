"""What the names of a table's lines say about them."""

import re
from collections.abc import Sequence
from functools import lru_cache

# A name that ends in one of these is that of a code: `zone_id`, `Area Code`.
CODE_WORDS = frozenset(
    """id ids uid uuid code codes cd key fips geoid geog zip zipcode postcode plz nr index idx
    identifier ags insee nuts kennziffer schlüssel""".split()  # noqa: SIM905
)
CODE_ENDINGS = re.compile(r"(geoid|fips|code)\d*$|(state|county|place)fp\d*$|tractce\d*$|^unnamed")
# Whole names of things that tables list, even where they are numbered.
LABEL_WORDS = frozenset(
    """name label zone taz maz puma tract region district county state province country city town
    municipality commune ward precinct constituency school site station store branch stratum
    cluster group category year yr quarter month week day date time timestamp period hour age sex
    gender draw jahr année annee año ano anno jaar monat alter gebiet kreis gemeinde wahlkreis
    département departement""".split()  # noqa: SIM905
)
YEAR_WORDS = (
    "year",
    "yr",
    "time",
    "period",
    "date",
    "jahr",
    "année",
    "annee",
    "año",
    "ano",
    "anno",
)
# These name the ends of an edge, but may also name something counted.
END_WORDS = frozenset(
    """from to source target src dst origin destination orig dest o d row col column i j u v paper
    submission reviewer user item movie node node1 node2 student course worker task agent person
    household gene cell sample subject participant patient respondent unit product customer
    von nach no number #""".split()  # noqa: SIM905
)
VALUE_WORDS = frozenset(
    """value values count counts n freq frequency weight weights amount total sum population pop
    trips flow score probability prob p fraction share size quantity qty votes sales
    anzahl wert""".split()  # noqa: SIM905
)
RATIO = re.compile(
    r"%|\b(percent|percentage|pct|share|rate|ratio|mean|average|avg|median|anteil|prozent)\b"
)
AVERAGES = ("average", "mean", "mittelwert", "durchschnitt", "moyenne")
TOTAL = (
    r"(?:sub|grand)?totals?|totale[sn]?|totaux|totaal|totalt|totali|sum|summe|summa|somme|suma|soma"
    r"|(?:ins)?gesamt|(?:gesamt|zwischen)summe|gesamtergebnis|zusammen|i alt|yhteensä|razem|ogółem"
    r"|celkem|összesen|toplam|итого|всего|合計|合计|総計|总计|總計|小計|小计|計|합계"
)
ONLY_TOTAL = re.compile(rf"(?:(?:grand|sub|sous|row|col|column) )?(?:{TOTAL})(?: g[eé]n[eé]ral)?")
WITH_TOTAL = re.compile(
    rf"\b(?:{TOTAL}|tot|all|alle|overall|ensemble|both|combined|persons|margin)\b|[計计]$"
)
# A quick first look at many labels: every total word holds one of these, or is not ASCII.
TOTAL_STEMS = re.compile(
    "tot|sum|som|gesamt|zusammen|alt|razem|celkem|toplam|all|ensemble|both|combined|persons|margin"
)
NOTE = re.compile(
    r"(data )?(sources?|notes?|quellen?|fuente|fonte|copyright|generated|exported|created|updated"
    r"|last updated|published|retrieved|footnotes?|stand)\b|[*©#]\s|\(c\)|\*",
    re.IGNORECASE,
)
BAND = re.compile(
    r"\d+\s*(-|–|to|bis)\s*\d+\D*|\d+\s*(\+|(and|or|und|years?)\b.*)|(under|over|unter)\s*\d+\D*"
    r"|other|unknown|not stated",
    re.IGNORECASE,
)
_NUMBER = r"[-+(]?\d[\d.,]*\)?"
# A number with a unit, which is no label.
MEASURE = re.compile(rf"-?[$€£¥]\s?{_NUMBER}|{_NUMBER}\s?[%$€£¥]|-?\d+[.,]\d+\s?[^\W\d]+")
# A cell that stands for a number without being one.
SPOILED_NUMBER = re.compile(
    rf"#[A-Z/]+\d?[!?]?|([<>~≈]=?|about|approx\.?|ca\.?)\s*{_NUMBER}|\(\d[\d.,]*\)|{_NUMBER}[-*]"
    rf"|{MEASURE.pattern}"
)


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """`zoneID (2020)` gives `zone` and `id`."""
    name = re.sub(r"(?<=\S)\s*[(（\[].*[)）\]]\s*$", "", name[:200])
    return tuple(re.findall(r"[^\W_]+|^#$", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def names_code(name: str) -> bool:
    parts = words(name)
    if not parts or (len(parts) > 1 and parts[-1] == "index" and parts[0] not in END_WORDS):
        return False  # a price index is a measure
    if len(parts) > 1 and parts[-1] in ("no", "number", "num"):
        return parts[-2] in LABEL_WORDS or parts[-2] in END_WORDS
    last = parts[-1]
    return (
        last in CODE_WORDS
        or (len(parts) > 1 and parts[0] in ("id", "code", "cod"))
        or (last.endswith("id") and (last[:-2] in LABEL_WORDS or last[:-2] in END_WORDS - {"o"}))
        or bool(CODE_ENDINGS.search(last) or CODE_ENDINGS.match(parts[0]))
    )


def names_label(name: str) -> bool:
    """`year` and `home zone` do; `trips per year` and `zone 2` do not."""
    parts = words(name)
    if not 1 <= len(parts) <= 2 or parts[0] in VALUE_WORDS or parts[0] == "per":
        return False
    qualifiers = ("home", "work", "fiscal", "calendar", "census", "birth", "age", "survey")
    qualified = len(parts) == 1 or parts[0] in qualifiers or parts[0] in END_WORDS
    return qualified and parts[-1] in LABEL_WORDS


def names_year(name: str) -> bool:
    return any(word in YEAR_WORDS for word in words(name))


def names_end(name: str) -> bool:
    parts = words(name)
    return (len(parts) == 1 and parts[0] in END_WORDS) or (
        len(parts) == 2
        and parts[0] in ("from", "to", "origin", "destination", "source", "target")
        and not parts[1].isdigit()
    )


def names_lines(name: str) -> bool:
    """Whether this could head a column of labels."""
    crossing = bool(re.fullmatch(r"[^\W\d]+\s*[/\\]\s*[^\W\d]+", name)) and name.lower() != "n/a"
    one_letter = len(name) == 1
    return crossing or names_code(name) or names_label(name) or (names_end(name) and not one_letter)


def names_value(name: str) -> bool:
    return not names_code(name) and any(word in VALUE_WORDS for word in words(name))


def names_ratio(name: str) -> bool:
    return bool(RATIO.search(name.lower().replace("_", " ")))


def is_total(label: str) -> bool:
    """`Total` and `Grand total:` can be nothing else."""
    return bool(ONLY_TOTAL.fullmatch(" ".join(words(label))))


def hints_at_total(label: str) -> bool:
    """`All ages` and `North total` may be totals, if the numbers agree."""
    return bool(WITH_TOTAL.search(" ".join(words(label))))


def may_be_totals(labels: Sequence[str]) -> bool:
    text = "\n".join(labels).lower()
    return not text.isascii() or bool(TOTAL_STEMS.search(text))


def are_alike(first: str, second: str) -> bool:
    """Whether two names belong to one series, such as `r1` and `r2`, or `A` and `B`."""
    if len(first) == len(second) == 1:
        return True
    return first != second and re.sub(r"\d+", "0", first) == re.sub(r"\d+", "0", second)
