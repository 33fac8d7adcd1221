"""What the names of a table's rows and columns say about them."""

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np

from drcli.arrays import Array
from drcli.labels import readable


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A name that ends in one of these is that of a code: `zone_id`, `Area Code`.
CODE_WORDS = _set(
    """id ids uid uuid code codes cd key fips geoid geog zip zipcode postcode plz nr index idx
    identifier ags insee nuts kennziffer schlüssel naics nace isic sic isco rank"""
)
CODE_ENDINGS = re.compile(r"(geoid|fips|code)\d*$|(state|county|place)fp\d*$|tractce\d*$|^unnamed")
YEAR_WORDS = _set("year yr time period date jahr année annee año ano anno jaar år")
# Whole names of things that tables list, even where they are numbered.
LABEL_WORDS = YEAR_WORDS | _set(
    """name label zone taz maz puma tract region district county state province country city town
    municipality commune ward precinct constituency school site station store branch stratum
    cluster group category class grade type level quarter month week day timestamp hour age sex
    gender race decile quintile wave draw monat alter gebiet kreis gemeinde wahlkreis département
    departement"""
)
# These name the ends of an edge, but may also name something counted.
END_WORDS = _set(
    """from to source target src dst origin destination orig dest o d row col column i j u v paper
    submission reviewer user item movie node node1 node2 student course worker task agent person
    household gene cell sample subject participant patient respondent unit product customer
    von nach no number #"""
)
# Of those, the ones that name the second end.
_FAR_ENDS = _set("to target dst destination dest d col column j v node2 nach reviewer")
# What may stand before a label's word, as in `home zone`.
_QUALIFIERS = (
    LABEL_WORDS
    | END_WORDS
    | _set("home work fiscal financial calendar census birth survey ref tax")
)
VALUE_WORDS = _set(
    """value values count counts n freq frequency weight weights amount total sum population pop
    trips flow score probability prob p fraction share size quantity qty votes sales men women
    male female males females persons people estimate anzahl wert personen"""
)
_COORDINATES = _set("lat lon lng latitude longitude coordinate")
_CLASSES = _set("band bracket category decile quartile quintile")  # after any word
# A name that starts with one of these may be that of a count, though it ends like a code's.
_COUNTED = _set("cd key index no with without missing invalid valid")
_RATIO = re.compile(
    r"[%‰]|\b(percent(age)?s?|per ?cent|pct|perc|shares?|rates?|ratio|proportion|prop|fraction"
    r"|turnout|\w*beteiligung|prevalence|incidence|aandeel|andel|percentuale"
    r"|density|anteil|prozent|quote|taux|pourcentage|porcentaje|tasa|per [1a-z]\w*)\b"
    r"|(?<!\bn)(?<!\bn )= ?1(00)?\b"
)
_AVERAGE = re.compile(r"\b(mean|average|avg|mittelwert|durchschnitt|moyenne|promedio)\b")
_DIFFERENCE = re.compile(
    r"\b(change|diff|difference|delta|net|balance|gap|growth|increase|margin|surplus|variance"
    r"|saldo|solde|differenz|veränderung|variation|cum|cumulative|ytd|to date)\b"
)
_TOTAL = (
    r"(?:sub|grand)?totals?|totale[sn]?|totaux|totaal|totalt|totali|sum|summe|summa|somme|suma|soma"
    r"|(?:ins)?gesamt|(?:gesamt|zwischen)summe|gesamtergebnis|zusammen|i alt|yhteensä|razem|ogółem"
    r"|celkem|összesen|toplam|итого|всего|合計|合计|総計|总计|總計|小計|小计|計|합계"
)
_ONLY_TOTAL = re.compile(rf"((grand|sub|sous|row|col|column) )?({_TOTAL})( g[eé]n[eé]ral)?")
_WITH_TOTAL = re.compile(rf"\b({_TOTAL})\b|[計计]$")
_LIKE_TOTAL = re.compile(r"\b(tot|all|alle|overall|ensemble|both|combined|persons|margin)\b")
# A quick first look at many labels: every total's name holds one of these, or is not ASCII.
_TOTAL_STEMS = re.compile(
    "tot|sum|som|gesamt|zusammen|alt|razem|celkem|toplam|all|ensemble|both|combined|persons|margin"
    r"|[^\x00-\x7f]"
)
BAND = re.compile(
    r"\d+\s*(-|–|to|bis)\s*\d+\D*|\d+\s*(\+|(and|or|und|years?)\b.*)"
    r"|(under|over|unter|less than|[<>≤≥]=?)\s*\d+\D*|other|unknown|not stated",
    re.IGNORECASE,
)
_NUMBER = r"[-+−$€£]?\d[\d.,' ]*%?"
# A count with its percentage, interval or error, which cannot be a label.
COUNT_WITH_NUMBER = re.compile(rf"{_NUMBER}\s*([(\[]\s*[-+−±<]?\d[^a-zA-Z]*[)\]]|±.*)")
COUNT_WITH_NOTE = re.compile(
    rf"{_NUMBER}\s*([(\[].*[)\]]|±.*|[*†‡]+)|\({_NUMBER}\)|([~≈±]|\+/?-) ?{_NUMBER}"
)
COUNT_OF_COUNT = re.compile(r"(?!.*\b(19|20)\d\d\b)\d+ ?(/|of) ?\d+")
COUNT_WITH_UNIT = re.compile(rf"{_NUMBER}\s*([^\W\d]{{1,3}}|/\s*\d+|of \d+)|[<>]=?\s*{_NUMBER}")


class Naming(IntEnum):
    """How surely a name is that of a total."""

    NONE = 0
    HINTED = 1  # All ages, but also All Saints School
    LIKELY = 2  # North total, but also total area
    CERTAIN = 3  # Total, or named by --totals


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`zoneID (2020)` gives `zone` and `id`."""
    name = re.sub(r"(?<=\S)\s*[(（\[].*[)）\]]\s*$", "", readable(name[:200]))
    return tuple(re.findall(r"[^\W_]+|^#$", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _spaced(name: str) -> str:
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=\d)", " ", readable(name[:200])).lower()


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


def names_code_surely(name: str) -> bool:
    """`tract_id` and `fips` do, while `cd` and `No ID` may be counts."""
    parts = words(name)
    return names_code(name) and parts[0] not in _COUNTED


def names_year(name: str) -> bool:
    return not YEAR_WORDS.isdisjoint(words(name))


def names_label(name: str) -> bool:
    """`year`, `home zone` and `year of birth` do; `trips per year` and `zone 2` do not."""
    parts = words(name)
    if len(parts) == 3 and parts[1] == "of":
        return parts[0] in LABEL_WORDS
    if not 1 <= len(parts) <= 2 or parts[0] in VALUE_WORDS:
        return False
    if parts[-1] in _CLASSES or parts == ("age", "years"):
        return True
    is_qualified = len(parts) == 1 or len(parts[0]) == 1 or parts[0] in _QUALIFIERS
    return is_qualified and parts[-1] in LABEL_WORDS


def names_end(name: str) -> bool:
    parts = words(name)
    if len(parts) == 2 and not parts[1].isdigit():
        return parts[0] in ("from", "to", "origin", "destination", "source", "target")
    return len(parts) == 1 and parts[0] in END_WORDS


def names_far_end(name: str) -> bool:
    """Beside the other end's name, these can be nothing that is counted."""
    return not _FAR_ENDS.isdisjoint(words(name)[:1])


def names_lines(name: str) -> bool:
    """Whether this could head a column of labels."""
    crosses = bool(re.fullmatch(r"[^\W\d]+\s*[/\\]\s*[^\W\d]+", name)) and name.lower() != "n/a"
    return crosses or names_code(name) or names_label(name) or (names_end(name) and len(name) > 1)


def names_value(name: str) -> bool:
    return not names_code(name) and any(word in VALUE_WORDS for word in words(name))


def names_ratio(name: str) -> bool:
    return bool(_RATIO.search(_spaced(name)))


def names_average(name: str) -> bool:
    return bool(_AVERAGE.search(_spaced(name)))


def names_coordinate(name: str) -> bool:
    return not _COORDINATES.isdisjoint(words(name)[-1:])


def names_difference(name: str) -> bool:
    return bool(_DIFFERENCE.search(_spaced(name)))


def naming(name: str) -> Naming:
    if not _TOTAL_STEMS.search(name.lower()):
        return Naming.NONE
    text = " ".join(words(name))
    if _ONLY_TOTAL.fullmatch(text):
        return Naming.CERTAIN
    if _WITH_TOTAL.search(text):
        return Naming.LIKELY
    return Naming.HINTED if _LIKE_TOTAL.search(text) else Naming.NONE


def is_total(name: str) -> bool:
    return naming(name) == Naming.CERTAIN


def hints_at_total(name: str) -> bool:
    return naming(name) > Naming.NONE


def namings(names: Sequence[str]) -> Array:
    if not _TOTAL_STEMS.search("\n".join(names).lower()):
        return np.zeros(len(names), np.int8)
    return np.array([naming(name) for name in names], np.int8)


def which(test: Callable[[str], bool], names: Sequence[str]) -> Array:
    """`test` of every name. A numbered series, however long, takes one."""
    series = re.sub(r"\d+", "1", "\0".join(names)).split("\0")
    series = series if len(series) == len(names) else list(names)
    verdicts = {name: test(name) for name in set(series)}
    return np.array([verdicts[name] for name in series], bool)


def are_alike(first: str, second: str) -> bool:
    """Whether two names belong to one series, such as `r1` and `r2`, or `A` and `B`."""
    if len(first) == len(second) == 1:
        return True
    return first != second and re.sub(r"\d+", "0", first) == re.sub(r"\d+", "0", second)
