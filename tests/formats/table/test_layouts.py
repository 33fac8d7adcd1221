"""Which cells are data. In the tables below, | ends a line."""

import re
import shlex

import pytest

from drcli.errors import InputError

TWO = [[1.5, 2.5], [3.5, 4.25]]
WIDE = {
    "bare": ("1.5,2.5|3.5,4.25", TWO),
    "bare whole": ("1,2,3|4,5,6", [[1, 2, 3], [4, 5, 6]]),
    "arange": ("0,1,2,3|4,5,6,7|8,9,10,11", [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]),
    "mixed small": ("1,2|3.5,4.5", [[1, 2], [3.5, 4.5]]),
    "zeros first": ("0,0,1|0.5,0.5,0|0.5,0.5,0", [[0, 0, 1], [0.5, 0.5, 0], [0.5, 0.5, 0]]),
    "one cell": ("2.5", [[2.5]]),
    "one row": ("0.5,1.5,2.25", [[0.5, 1.5, 2.25]]),
    "one column": ("w|1.5|2.5", [[1.5], [2.5]]),
    "one bare column": ("1|2|4|8", [[1], [2], [4], [8]]),
    "one labelled row": ("zone,a,b|A,1.5,2.5", [[1.5, 2.5]]),
    "header only": ("x,y|1.5,2.5|3.5,4.25", TWO),
    "labels only": ("A,1.5,2.5|B,3.5,4.25", TWO),
    "pandas index": (",a,b|0,1.5,2.5|1,3.5,4.25", TWO),
    "pandas defaults": (",0,1|0,1.5,2.5|1,3.5,4.25", TWO),
    "pandas whole": (",0,1|0,7,3|1,2,9", [[7, 3], [2, 9]]),
    "crosstab": ("port,1,2,3|C,88,103,93|Q,93,97,104", [[88, 103, 93], [93, 97, 104]]),
    "doses": ("mouse,0.5,1.0,1.5,2.0,2.5|s0,1.5,2,7,4,4", [[1.5, 2, 7, 4, 4]]),
    "numbered second level": (",m,m,f,f|,1,2,1,2|u,1.5,2,7,4", [[1.5, 2, 7, 4]]),
    "named second level": ("sex,m,m,f,f|age,18,65,18,65|u,74,62,54,40", [[74, 62, 54, 40]]),
    "UTF-16": ("zoné\ta\tb\r\nA\t1.5\t2.5\r\nB\t3.5\t4.25".encode("utf-16"), TWO),
    "pandas no index": ("0,1|1.5,2.5|3.5,4.25", TWO),
    "pandas saved twice": (",Unnamed: 0,a,b|0,0,1.5,2.5|1,1,3.5,4.25", TWO),
    "pandas two levels": ("sex,m,f|age,y,o|zone,,|A,1.5,2.5|B,3.5,4.25", TWO),
    "R write.csv": ('"","V1","V2"|"1",1.5,2.5|"2",3.5,4.25', TWO),
    "R write.csv2": ('"";"V1";"V2"|"1";1,5;2,5|"2";3,5;4,25', TWO),
    "R write.table": ('"V1" "V2"|"1" 1.5 2.5|"2" 3.5 4.25', TWO),
    "R tabs": ("c1\tc2|g1\t1.5\t2.5|g2\t3.5\t4.25", TWO),
    "savetxt": ("1.500e+00 2.500e+00|3.500e+00 4.250e+00", TWO),
    "savetxt header": ("# a b|1.5 2.5|3.5 4.25", TWO),
    "aligned": ("  1.5   2.5|  3.5  4.25", TWO),
    "years": ("region,2019,2020|N,1.5,2.5|S,3.5,4.25", TWO),
    "years, any corner": ("Bundesland,2019,2020|N,15,25|S,35,42", [[15, 25], [35, 42]]),
    "years alone": ("2019,2020|1.5,2.5|3.5,4.25", TWO),
    "one year": ("country,2020|NA,15|ZA,35", [[15], [35]]),
    "years under groups": (",Men,Women|region,2020,2020|N,1.5,2.5|S,3.5,4.25", TWO),
    "years and counts like years": ("x,2019,2020,2021|N,1900,2100,1950", [[1900, 2100, 1950]]),
    "counts like years": ("name,a,b|N,1950,2010|S,30,20", [[1950, 2010], [30, 20]]),
    "years down": ("year,a,b|2019,1.5,2.5|2020,3.5,4.25", TWO),
    "zones": ("zone,101,102|101,1.5,2.5|102,3.5,4.25", TWO),
    "zones, no corner": (",101,205|101,15,25|205,35,42", [[15, 25], [35, 42]]),
    "from/to": ("from/to,1,2|1,1.5,2.5|2,3.5,4.25", TWO),
    "sizes": ("area,1,2,3+|N,5,9,2|S,7,1,4", [[5, 9, 2], [7, 1, 4]]),
    "leading zeros": ("ags,a,b|01001,1.5,2.5|01002,3.5,4.25", TWO),
    "code and name": ("kz,name,a,b|1001,N,1.5,2.5|2000,S,3.5,4.25", TWO),
    "name and code": ("name,fips,a,b|N,1001,1.5,2.5|S,6037,3.5,4.25", TWO),
    "code last": ("name,a,b,tract_id|N,1.5,2.5,77|S,3.5,4.25,78", TWO),
    "nameless codes": ("gkz,m,w|10101,5,9|10201,7,1|10301,2,2", [[5, 9], [7, 1], [2, 2]]),
    "papers": ("paper,r1,r2|17,1.5,2.5|4,3.5,4.25", TWO),
    "recycling": ("city,paper,glass|N,15,25|S,35,42", [[15, 25], [35, 42]]),
    "yes and no": ("q,no,yes|N,15,25|S,35,42", [[15, 25], [35, 42]]),
    "ages": ("band,m,f|0,1.5,2.5|1-4,3.5,4.25", TWO),
    "dates": ("date,a,b|2020-01-31,1.5,2.5|2020-02-29,3.5,4.25", TWO),
    "two labels": ("region,year,m,f|N,2020,1.5,2.5|N,2021,3.5,4.25", TWO),
    "list of units": ("code,name,pop|1,N,15|2,S,35", [[15], [35]]),
    "remarks": ("name,a,b,remarks|N,1.5,2.5,ok|S,3.5,4.25,", TWO),
    "percent column": ("name,a,b,p|N,1.5,2.5,40%|S,3.5,4.25,60%", TWO),
    "title": ("Trips, by mode, 2020||zone,a,b|A,1.5,2.5|B,3.5,4.25", TWO),
    "title with a year": ("Trips, 2020|zone,2019,2020|A,1.5,2.5|B,3.5,4.25", TWO),
    "padded title": ("Trips,,|,,|zone,a,b|A,1.5,2.5|B,3.5,4.25|,,|Source: x,,", TWO),
    "export details": ("Year,2020|Version,3||zone,a,b|A,1.5,2.5|B,3.5,4.25", TWO),
    "details, narrow": ("Year,2020||name,pop|N,15|S,35", [[15], [35]]),
    "comments": ("# made: 2020|# by x, y|zone,a,b|A,1.5,2.5|# half, way|B,3.5,4.25", TWO),
    "source": ("zone,a,b|A,1.5,2.5|B,3.5,4.25|Source: census, 2021", TWO),
    "source, narrow": ("name,pop|N,15|S,35||Source: census, 2021", [[15], [35]]),
    "footnotes": ("zone,a,b|A,1.5,2.5|B,3.5,4.25||1,Provisional|2,Estimated", TWO),
    "units": ("zone,a,b|,kg,t|A,1.5,2.5|B,3.5,4.25", TWO),
    "dashes for units": ("zone,a,b|,-,-|A,1.5,2.5|B,3.5,4.25", TWO),
    "a stray NUL": ("zone,apples,pears,remarks|A,1.5,2.5,checked twice\0|B,3.5,4.25,checked", TWO),
    "ids on both sides": (",444,257|770,2,5|433,3,6", [[2, 5], [3, 6]]),
    "pandas counts": ("0,1|120,75|300,410|95,18", [[120, 75], [300, 410], [95, 18]]),
    "pandas, rising row": (",0,1,2,3|0,11,17,25,68|1,9,3,5,6", [[11, 17, 25, 68], [9, 3, 5, 6]]),
    "notes right below": ("zone,a,b|A,1.5,2.5|B,3.5,4.25|Notes,,|1,see text,", TWO),
    "gaps": (",,,|,zone,a,b|,A,1.5,2.5|,,,|,B,3.5,4.25", TWO),
    "sections": ("zone,a,b|North|A,1.5,2.5|South|B,3.5,4.25", TWO),
    "sep line": ("sep=;|zone;a;b|A;1.5;2.5|B;3.5;4.25", TWO),
    "spaces": ("zone, a, b|A, 1.5, 2.5|B, 3.5 , 4.25", TWO),
    "quoted": ('"zone","a\nb","c"|"A, ""x""","1.5","2.5"|"B",3.5,4.25', TWO),
    "quoted commas": ('zone,a,b|A,"1,5","2,5"|B,"3,5","4,25"', TWO),
    "blanks": ("zone,a,b|A,,2.5|B,-,NA|C,1,..", [[0, 2.5], [0, 0], [1, 0]]),
    "dashes first": ("zone,a,b|A,-,-|B,3.5,4.25", [[0, 0], [3.5, 4.25]]),
    "thousands": ('zone,a,b|A,"1,234",5|B,"12,345,678.5",−2', [[1234, 5], [12345678.5, -2]]),
    "thousands, points": ("zone;a;b|A;1.234;5|B;12.345,5;2", [[1234, 5], [12345.5, 2]]),
    "thousands, points alone": ("zone;a;b|A;1.234;5|B;345;2", [[1234, 5], [345, 2]]),
    "thousands, tabs": ("zone\ta\tb|A\t1,234\t5|B\t345\t2", [[1234, 5], [345, 2]]),
    "thousands, spaces": ("zone;a;b|A;1\u202f234,5;5|B;1 345;2", [[1234.5, 5], [1345, 2]]),
    "three decimals": ("zone;a|A;1,234|B;2,500", [[1.234], [2.5]]),
    "three decimals, points": ("zone\ta|A\t1.234|B\t2.500", [[1.234], [2.5]]),
    "one column, decimal commas": ("weight|1,5|2|3,25", [[1.5], [2], [3.25]]),
}
LONG = {
    "named": ("from,to,value|A,x,1.5|A,y,2.5|B,x,3", (2, 2), [1.5, 2.5, 3]),
    "bare": ("A,x,1.5|A,y,2.5|B,x,3", (2, 2), [1.5, 2.5, 3]),
    "repeated pair": ("from,to,w|A,x,1.5|A,x,2.5", (1, 1), [1.5, 2.5]),
    "numeric ids": ("paper,reviewer,p|1,7,0.5|1,8,0.5|2,7,1", (2, 2), [0.5, 0.5, 1]),
    "numeric ids, whole": ("origin,destination,n|1,7,5|1,8,6|2,7,1", (2, 2), [5, 6, 1]),
    "ids with a point": ("paper,reviewer,p|1.0,7.0,0.5|1.0,8.0,0.5", (1, 2), [0.5, 0.5]),
    "bare numeric ids": ("1,7,0.5|1,8,0.5|2,7,1", (2, 2), [0.5, 0.5, 1]),
    "bare, from zero": ("0,1,2|0,2,0.5|1,2,1.5", (2, 2), [2, 0.5, 1.5]),
    "one numeric id": ("p1,7,0.5|p1,8,0.5|p2,7,1", (2, 2), [0.5, 0.5, 1]),
    "sorted whole numbers": ("1,7,5|1,8,2|1,9,4|2,7,1|2,9,8|3,8,3", (3, 3), [5, 2, 4, 1, 8, 3]),
    "accents typed two ways": ("from,to,w|\u00e9,x,1.5|e\u0301,y,2", (1, 2), [1.5, 2]),
    "letters": ("i,j,x|0,0,1.5|0,1,2|1,0,3", (2, 2), [1.5, 2, 3]),
    "any names": ("buyer,shop,value|1,7,0.5|1,8,0.5|2,7,1|3,8,2", (3, 2), [0.5, 0.5, 1, 2]),
    "edge list": ("1 7 0.5|1 8 0.5|2 7 1.0", (2, 2), [0.5, 0.5, 1]),
    "pandas index": (",from,to,w|0,A,x,1.5|1,A,y,2.5|2,B,x,3", (2, 2), [1.5, 2.5, 3]),
    "melted": ("region,year,pop|N,2020,15|N,2021,25|S,2020,3", (2, 2), [15, 25, 3]),
    "value first": ("w,to,from|1.5,x,A|2.5,y,A|3,x,B", (2, 2), [1.5, 2.5, 3]),
    "remarks": ("from,to,w,note|A,x,1.5,ok|A,y,2.5,|B,x,3,no", (2, 2), [1.5, 2.5, 3]),
    "constant": ("year,home,job,w|2020,A,x,1.5|2020,A,y,2|2020,B,x,3", (2, 2), [1.5, 2, 3]),
    "code and name": ("id,name,sex,n|1,A,m,1.5|1,A,f,2|2,B,m,3", (2, 2), [1.5, 2, 3]),
    "blank value": ("from,to,w|A,x,1.5|A,y,|B,x,-|B,y,3", (2, 2), [1.5, 3]),
    "merged labels": ("region,sex,n|N,m,1.5|,f,2|S,m,3|,f,9", (2, 2), [1.5, 2, 3, 9]),
    "weights that add up": ("A,x,0.7231|A,y,0.2769|B,x,1.0", (2, 2), [0.7231, 0.2769, 1]),
}
REFUSED = {
    "text": ("zone,a,b|A,1,2|B,abc,3|C,4,5", r"line 3 \(B\), column a has 'abc'"),
    "text, two rows": ("zone,a,b|A,1,2|B,abc,3", "line 3.*column a"),
    "text first": ("zone,a,b|A,about 5,2|B,4,3|C,4,5", "line 2.*about 5"),
    "text first, bare": ("1.5,oops,2|3,4,5|6,7,9", "line 1.*oops"),
    "text in the corner": ("oops,2.5|3.5,4.5|6.5,7", "line 1.*oops"),
    "text first, one column": ("from,to,w|A,x,oops|A,y,2|B,x,3", "line 2.*oops"),
    "text last, one column": ("from,to,w|A,x,1|A,y,2|B,x,oops", "line 4.*oops"),
    "text in a first column": ("m,f|671,2|oops,3|88,5", "line 3.*oops"),
    "spreadsheet error": ("1.5,2|#N/A,#N/A|3,4", "line 2"),
    "infinity": ("a,b|1,inf", "not a finite number"),
    "too large": ("a,b|1,1e999", "not a finite number"),
    "short line": ("zone,a,b|A,1,2|B,3|C,4,5", "line 3 has 2 cells"),
    "cut short": ("zone,a,b|A,1,2|B,3,4|C,4", "line 4 has 2 cells"),
    "bare thousands": ("zone,a,b|A,1,234,2|B,3,4|C,4,5", "line 2 has 4 cells"),
    "ragged": ("1,2,3|4,5|6,7,8", "line 2 has 2 cells"),
    "two tables": ("zone,a,b|A,1,2|B,3,4||zone,c,d|A,5,6|B,7,9", "second header"),
    "open quote": ('zone,a|"A,1|B,2', "line 2 opens a quote"),
    "stray quote": ('zone,a|"A,1|B,2|"C",3', "line 2 opens a quote"),
    "two marks": ("zone;a|A;1,5|B;2,5|C;3.5", "line 4.*decimal mark"),
    "open mark": ("zone;a|A;1.234|B;2.500", "three decimals or a thousands"),
    "no numbers": ("zone,a,b", "no numbers"),
    "only percentages": ("zone,a|A,5%|B,7%", "line 2 has '5%'"),
    "unmarked UTF-16": ("zone,a\nA,1\n".encode("utf-16-le"), "save the table as CSV UTF-8"),
    "one long line": (b"1\n" * 5000 + b"," * 5000, "far shorter"),
}
AMBIGUOUS = {
    "header or data": "1,2,3|0.5,1.5,2.5|3.5,4.5,5.25",
    "scale or data": "port,5,10,15|C,8,3,9|Q,9,7,14",
    "pandas header or data": "0,1|3,2|2,5|3,9|2,2",
    "codes or data": "foo,a,b|17,0.5,1.5|4,2.5,3.5|99,1.5,0.25|23,4.5,1.5|8,0.5,0.5",
    "pairs or matrix": "1,8,5|1,7,2|1,9,4|2,7,1|2,9,8|3,8,3",
    "several values": "from,to,trips,km|A,x,1.5,9|A,y,2.5,7|B,x,3,4",
    "three labels": "year,sex,area,n|2020,m,N,1|2020,f,N,2|2021,m,N,4|2021,m,S,9|2021,f,S,30",
    "perhaps a total": "name,a,b|North,12,7|South,9,11|Realm,21,18",
    "a total that is none": "name,a,b|North,12,7|South,9,11|Total,50,3",
    "two breakdowns": "z,all,m,f,young,old|A,310,120,190,77,233|B,97,51,46,60,37",
    "a column that does not add up": "z,a,b,age_m|A,120,7,41.5|B,51,46,39.2|Total,171,53,40.8",
}


@pytest.mark.parametrize("name", WIDE)
def test_wide(name, read_table):
    text, data = WIDE[name]
    table = read_table(text)
    assert (table.is_long, table.data) == (False, data)


@pytest.mark.parametrize("name", LONG)
def test_long(name, read_table):
    text, shape, data = LONG[name]
    table = read_table(text)
    assert (table.is_long, table.shape, table.data) == (True, shape, data)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_cause(name, read_table):
    text, message = REFUSED[name]
    with pytest.raises(InputError, match=f"^t.csv.*{message}"):
        read_table(text)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_every_command_that_an_ambiguous_table_shows_works(name, read_table):
    with pytest.raises(InputError) as error:
        read_table(AMBIGUOUS[name])
    commands = [shlex.split(text) for text in re.findall("`(.*?)`", str(error.value))]
    assert commands
    readings = set()
    for words in commands:
        assert words[:3] == ["drcli", "round", "t.csv"]
        options = {key[2:]: value for key, value in zip(words[3::2], words[4::2], strict=True)}
        table = read_table(AMBIGUOUS[name], **options)
        readings.add((table.shape, str(table.data)))
    assert len(readings) == len(commands)


def test_labels_stay_text(read_table):
    table = read_table("code,NA,2020|01001,1.5,2|NA,3,4")
    assert (table.rows, table.cols) == (["01001", "NA"], ["NA", "2020"])


def test_labels_that_nearly_match_are_pointed_out(read_table):
    table = read_table("from,to,w|North,a,1.5|north.,b,2|South,a,4")
    assert table.shape == (3, 2)
    assert "'North' and 'north.' count as different labels" in table.notes


def test_a_header_without_a_corner_names_the_right_columns(read_table):
    assert read_table("c1\tc2|g1\t1.5\t2.5|g2\t3.5\t4.25").cols == ["c1", "c2"]


@pytest.mark.parametrize(
    ("options", "cols"),
    [
        ({"columns": "b,c"}, ["b", "c"]),
        ({"columns": "3-4"}, ["b", "c"]),
        ({"columns": "3-"}, ["b", "c", "d, e"]),
        ({"columns": "A..c"}, ["a", "b", "c"]),
        ({"columns": '2,"d, e"'}, ["a", "d, e"]),
        ({"key": "d, e"}, ["d, e"]),
        ({"index": "id,a"}, ["b", "c", "d, e"]),
        ({"index": "none"}, ["id", "a", "b", "c", "d, e"]),
    ],
)
def test_choosing_columns(options, cols, read_table):
    assert read_table('id,a,b,c,"d, e"|1,20,3,4,50|2,6,70,8,9', **options).cols == cols


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": "z"}, r"no column z; use a name \(id, a\)"),
        ({"columns": "9"}, "position from 1 to 2"),
        ({"columns": "a", "index": "a"}, "both have a"),
        ({"columns": "a", "key": "a"}, "keep one"),
        ({"index": "id,a"}, "no column holds data"),
        ({"totals": "Sum"}, "no row or column"),
    ],
)
def test_bad_options(options, message, read_table):
    with pytest.raises(InputError, match=message):
        read_table("id,a|1,20|2,6", **options)
