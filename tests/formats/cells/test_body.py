"""Where the table lies in a file. In the tables below, | ends a line."""

import random

import pytest

from drcli.errors import InputError, QuestionError
from drcli.formats.source import Location, open_source
from drcli.formats.table.opening import open_table
from drcli.selection import Selection

# The lines of the header and of the body, from 1.
FOUND = {
    "1,2,3|4,5,6": ([], [1, 2]),
    "0,1,2,3|4,5,6,7|8,9,10,11": ([], [1, 2, 3]),
    "0,1,2|0,2,0.5|1,2,1.5": ([], [1, 2, 3]),
    "Ash,12,7|Birch,88,103": ([], [1, 2]),
    "area,men,women|Country,2107,1902|North,930,1019|South,1177,883": ([1], [2, 3, 4]),
    "Ash,2107,1902|Birch,930,1019": ([], [1, 2]),
    "A,NA|B,3|C,4": ([], [1, 2, 3]),
    "name,x|B,3|C,4": ([1], [2, 3]),
    "0,1|1.5,2.5|3.5,4.25": ([1], [2, 3]),
    "port,1,2,3|C,88,103,93|Q,93,97,104": ([1], [2, 3]),
    "area,1,2,3+|N,5,9,2|S,7,1,4": ([1], [2, 3]),
    "country,2020|NA,15|ZA,35": ([1], [2, 3]),
    ",m,m,f,f|,1,2,1,2|u,1.5,2,7,4": ([1, 2], [3]),
    ",Men,Women|region,2020,2020|N,1.5,2.5": ([1, 2], [3]),
    "Field,1987,,1992,|,Number,Percent,Number,Percent|All,5,100,7,100": ([1, 2], [3]),
    "zone,a,b|,kg,t|A,1.5,2.5": ([1, 2], [3]),
    "from,to,w|A,x,oops|A,y,2|B,x,3": ([1], [2, 3, 4]),
    "Trips, by mode, 2020||zone,a,b|A,1.5,2.5": ([3], [4]),
    "Year,2020|Version,3||zone,a,b|A,1.5,2.5": ([4], [5]),
    "Trips,,|,,|zone,a,b|A,1.5,2.5|B,3.5,4.25|,,|Source: x,,": ([3], [4, 5]),
    "# made: 2020|zone,a,b|A,1.5,2.5|# half, way|B,3.5,4.25": ([2], [3, 5]),
    "zone,a,b|North|A,1.5,2.5|South|B,3.5,4.25": ([1], [3, 5]),
    "zone,a,b|A,1.5,2.5|B,3.5,4.25||1,Provisional": ([1], [2, 3]),
    "zone,a,b|A,1,2|B,3,4||C,5,": ([1], [2, 3, 5]),
    "name,pop|N,15|S,35||Source: census, 2021": ([1], [2, 3]),
    # Text alone, or nearly.
    "sex;region|m;North|f;North|m;South|f;South": ([1], [2, 3, 4, 5]),
    "m,North|f,North|m,South|f,South|m,North": ([], [1, 2, 3, 4, 5]),
    "Survey||sex,region,job|m,North,cook|f,South,none||Source: us": ([3], [4, 5]),
    "name,town,age|Ann,York,|Bob,Hull,|Cy,York,31|Di,Hull,": ([1], [2, 3, 4, 5]),
    "name,note|Ann,ok|Bob,fine|Cy,good|Di,3|Ed,bad|Flo,ok": ([1], [2, 3, 4, 5, 6, 7]),
    "region|North|South": ([1], [2, 3]),
}
# The options of each reading, the likeliest first.
ASKED = {
    "1,2,3|0.5,1.5,2.5|3.5,4.5,5.25": [{"header": "1"}, {"header": "none"}],
    "area,m,f|Country,2007,2002|North,930,1019": [{"header": "2"}, {"header": "1"}],
    "Country,170,42|North,93,19": [{"header": "1"}, {"header": "none"}],
    "port,5,10,15|C,8,3,9|Q,9,7,14": [{"header": "1"}, {"header": "none"}],
    "Ash,1,2,3|Birch,88,103,93|Cedar,93,97,104": [{"header": "1"}, {"header": "none"}],
    "Table 1a|m,a,b|May,13,27||Table 1b|m,c,d|May,11,29": [{"rows": "2-3"}, {"rows": "6-7"}],
    "m,a,b|May,13,27|m,a,b|May,11,29": [{"rows": "1-2"}, {"rows": "3-4"}],
    "m,2019,2020|May,13,27||m,2021,2022|May,11,29|June,1,2": [{"rows": "1-2"}, {"rows": "4-6"}],
    "m,2019,2020|May,13,27|m,2019,2020|May,11,29": [{"rows": "1-2"}, {"rows": "3-4"}],
    'm,"a\nb"|May,13|June,4||m,c|May,11': [{"rows": "1-4"}, {"rows": "6-7"}],
    "zone;a|A;1.234|B;2.500": [{"decimal": "."}, {"decimal": ","}],
    "zone\ta|A\t1.234|B\t345": [{"decimal": ","}, {"decimal": "."}],
}
REFUSED = {
    "zone,a,b|A,1,2|B,3|C,4,5": "line 3 has 2 cells",
    "zone,a,b|A,1,2|B,3,4|C,4": "line 4 has 2 cells",
    "zone,a,b|A,1,234,2|B,3,4|C,4,5": "line 2 has 4 cells",
    "name,town|Ann,York|Bob,Hull, East|Cy,York": "line 3 has 3 cells",
    'zone,a|"A,1|B,2|"C",3': "line 2 opens a quote",
    "zone;a|A;1,5|B;2,5|C;3.5": "line 4.*decimal mark",
    "zone,a,b": "no rows",
    ",,": "no table",
}


def places(table):
    header = [table.grid.line_number(line) for line in table.header]
    return header, [table.row_number(row) for row in range(table.height)]


@pytest.mark.parametrize("text", FOUND)
def test_header_and_body(text, opened):
    assert places(opened(text)) == FOUND[text]


@pytest.mark.parametrize("text", ASKED)
def test_each_reading_of_a_question_opens(text, opened):
    with pytest.raises(QuestionError) as question:
        opened(text)
    assert [reading.options for reading in question.value.readings] == ASKED[text]
    tables = [opened(text, **options) for options in ASKED[text]]
    assert len({table.numbers([1]).tobytes() for table in tables}) == len(tables)


@pytest.mark.parametrize("text", REFUSED)
def test_refused_with_the_cause(text, opened):
    with pytest.raises(InputError, match=f"^t.csv: .*{REFUSED[text]}"):
        opened(text)


def test_options_overrule_the_guesses(opened):
    assert places(opened("Title||a,b|c,d|1,2", header="1")) == ([3], [4, 5])
    assert places(opened("5,7|1,2|3,4", header="2")) == ([1, 2], [3])
    assert places(opened("z,a|A,1|B,2|C,3", rows="1-3")) == ([1], [2, 3])
    assert places(opened("z,a|A,1|B,2|C,3", rows="3-")) == ([], [3, 4])
    assert places(opened("z,17,4|A,1,2", columns="17")) == ([1], [2])
    assert opened("a:b|1,5:2", delimiter=":").numbers([0, 1]).tolist() == [[1.5, 2]]
    assert opened('a,b|"1,500",2', decimal=",").numbers([0, 1]).tolist() == [[1.5, 2]]


@pytest.mark.parametrize(
    "option",
    [{"header": "x"}, {"rows": "3"}, {"rows": "7-9"}, {"delimiter": "ab"}, {"decimal": ";"}],
)
def test_a_bad_option_is_named(option, opened):
    with pytest.raises(InputError, match=f"--{next(iter(option))} "):
        opened("z,a|A,1", **option)


def test_every_line_among_records_is_a_row(opened):
    table = opened("id,a,b,y|,,,|x,,,|p,1,2,yes||,,,|q,3,4,no|,,,", records=True)
    assert places(table) == ([1], [2, 3, 4, 6, 7])


def test_a_copy_is_read_like_its_original(opened):
    original = opened("Title||z,5,10,15|A,1.5,2.5,9|B,3.5,4,1", header="1")
    assert places(opened("Title||z,5,10,15|A,0,5,10|B,5,5,0", like=original)) == ([3], [4, 5])
    assert places(opened("z,5,10|A,0,5|B,5,5", like=original)) == ([1], [2, 3])
    bare = opened("0.2,1.1|1.9,2.5")
    assert places(opened("0,1|2,3", like=bare)) == ([], [1, 2])
    assert places(opened("draw,0,1|1,0,1|1,2,3", like=bare)) == ([1], [2, 3])


def test_groups_cover_their_columns(opened):
    table = opened(",N,,S,|z,m,f,m,f|A,1,2,3,5")
    assert table.names == ["z", "N m", "N f", "S m", "S f"]
    assert (table.select("S"), table.select("f"), table.select("2-3")) == ([3, 4], [2, 4], [1, 2])
    assert opened("c1\tc2|g1\t1.5\t2.5").names == ["", "c1", "c2"]


def test_long_integers_are_labels_or_refused(opened):
    table = opened("id,a|9007199254740993,1|9007199254740992,2")
    assert list(table.coded(0).levels) == ["9007199254740993", "9007199254740992"]
    table.require_exact([1])
    with pytest.raises(InputError, match="line 2, column id has '9007199254740993'"):
        table.require_exact([0, 1])


@pytest.mark.parametrize(
    ("name", "header_lines", "shape"),
    [
        ("cases/training/adult-train.csv.gz", 0, (32561, 15)),
        ("cases/training/titanic.csv", 1, (891, 12)),
        ("cases/training/sonar.csv", 0, (208, 61)),
        ("cases/published/nomis_agesex.csv", 2, (125, 147)),
        ("cases/published/PhD_major-field.xlsx", 2, (45, 15)),
        ("corpus/files/table/abs_census_sa1_by_sex.csv", 1, (5682, 3)),
    ],
)
def test_public_files(name, header_lines, shape, shared):
    table, _ = open_table(open_source(Location(str(shared / name))))
    assert (len(table.header), (table.height, table.width)) == (header_lines, shape)


def test_stacked_tables_of_a_public_sheet(shared):
    source = open_source(Location(str(shared / "cases/published/newresconst.xlsx")))
    with pytest.raises(QuestionError) as question:
        open_table(source, Selection("Table 3 - Starts"))
    table, _ = open_table(
        source, Selection("Table 3 - Starts", **question.value.readings[0].options)
    )
    assert table.names[:2] == ["Period", "United States Total"]


@pytest.mark.filterwarnings("error")
def test_damaged_tables_are_written_back_or_refused_in_one_line(opened, written):
    chance, accepted = random.Random(0), 0
    pieces = [*'||\r,,;\t "0019.-#$%é', "Total", "NA", "nan", "1e308", "2020", "id", "||", ""]
    for _ in range(1000):
        text = chance.choice([*FOUND, *ASKED])
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 0, 1, 3, 20]) :]
        options = chance.choice([{}, {}, {"records": True}, {"header": "1"}, {"rows": "2-4"}])
        try:
            table = opened(text, **options)
        except InputError as error:
            assert "\n" not in str(error), text
            continue
        except Exception as error:
            error.add_note(repr((text, options)))
            raise
        accepted += 1
        assert written(table)[0] == bytes(table.grid.cells.text), text
        assert opened(written(table)[0], like=table).height == table.height, text
        written(table, format="tsv" if table.format == "csv" else "csv")
    assert accepted > 500
