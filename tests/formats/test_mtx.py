import bz2
import gzip

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from drcli.errors import InputError
from drcli.formats.convert import to_dense
from drcli.formats.mtx import reader
from drcli.formats.reading import read_source
from drcli.formats.source import Source
from drcli.selection import Selection

CLEAN = "%%MatrixMarket matrix coordinate real general\n% é\n2 3 3\n1 1 250\n2 1 -1.5\n2 3 0.25\n"
VALUES = [[250, 0, 0], [-1.5, 0, 0.25]]


def read(text, threads=1):
    content = text if isinstance(text, bytes) else text.encode()
    return read_source(Source("a.mtx", content, threads), Selection())


def values(text):
    return to_dense(read(text).tensors[0].values).tolist()


def mtx(banner, *lines):
    return "\n".join([f"%%MatrixMarket matrix {banner}", *lines, ""])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n\t"),
        CLEAN.replace(" ", "\t"),
        CLEAN.rstrip() + " ",
        CLEAN.upper(),
        "Trips, 2020\n% made by hand\n" + CLEAN,
        "\n" + CLEAN[1:],
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("real", "float"),
        CLEAN.replace("real", "integer"),
        CLEAN.replace("250", "2.5D+02"),
        CLEAN.replace("0.25", "+.25 % a quarter"),
        CLEAN.replace("2 1 ", "% next\n2.0 1e+00 "),
        CLEAN.replace("2 3 3", "2.0 3e+00 3"),
        mtx("array real general", "2 3", "250", "-1.5", "0", "0", "0", ".25"),
    ],
)
def test_reads_a_file_however_it_was_saved(text):
    assert values(text) == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-1.5", "-1,5"), "line 5: '-1,5' is not a number; use a decimal point"),
        (CLEAN.replace("\n", "\r\n").replace("-1.5", "x"), "line 5: 'x' is not a number"),
        (CLEAN.replace("250", "4 1 0"), "line 4: 5 columns where 'row column value'"),
        (CLEAN.replace(" 0.25\n", "   "), "line 6: 2 columns"),
        (CLEAN.replace("1 1 ", "0 1 "), "line 4: '0' is not a row number from 1 to 2"),
        (CLEAN.replace("1 1 ", "1 4 "), "'4' is not a column number from 1 to 3"),
        (CLEAN.replace("1 1 ", "1.5 1 "), "'1.5' is not a row number"),
        (CLEAN.replace("2 3 3", "2 3 4"), "expected 4 entries .* found 3"),
        (CLEAN.replace("2 3 3", "2 3 2"), "expected 2 entries .* found 3"),
        (CLEAN.replace("2 3 3", "2 3"), "line 3: the size line"),
        (CLEAN.replace("2 3 3", "2 -3 3"), "line 3: the size line"),
        (CLEAN.replace("2 3 3", "2 3 999999999999"), "too short"),
        (CLEAN.replace("2 3 3", "2 9999999999999 3"), "needs .* of memory"),
        (CLEAN.replace("2 3 3", "2 1e99 3"), "absurd"),
        (CLEAN.replace("real", "complex"), "complex"),
        (CLEAN.replace("real", "pattern"), "3 columns where 'row column'"),
        (CLEAN.replace("general", "symmetric"), "square"),
        (CLEAN.replace("general", "upper"), "banner"),
        (CLEAN[:50], "cut short"),
        (mtx("array real general", "1000000 1000000", "1"), "too short"),
        (mtx("array real general", "1 2", "1 2"), "line 3: 2 columns"),
        (mtx("array real skew-symmetric", "2 2", "0", "1", "-1", "0"), "expected 1 entry .* 4"),
        (mtx("array integer general", "1 1", str(2**63 + 1)), "too large"),
        (mtx("coordinate real skew-symmetric", "2 2 1", "1 1 3"), "diagonal"),
        (mtx("coordinate real symmetric", "2 2 2", "2 1 3", "1 2 4"), r"\(2, 1\) and \(1, 2\)"),
    ],
)
def test_refuses_what_it_could_misread(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_an_integer_banner_keeps_large_integers_and_tells_of_fractions():
    assert values(mtx("array integer general", "2 1", str(2**62 + 1), "1e+05")) == [
        [2**62 + 1],
        [100000],
    ]
    assert "fractions" in read(CLEAN.replace("real", "integer")).notes[0]


@pytest.mark.parametrize(
    "entries",
    [
        ["1 1 1", "2 1 2", "3 2 3"],
        ["1 1 1", "1 2 2", "2 3 3"],
        ["1 1 1", "2 1 2", "2 3 3"],
        ["1 1 1", "2 1 2", "1 2 2", "3 2 3", "2 3 3"],
    ],
)
def test_a_symmetric_file_is_expanded_and_never_doubled(entries):
    text = mtx("coordinate real symmetric", f"3 3 {len(entries)}", *entries)
    assert values(text) == [[1, 2, 0], [2, 0, 3], [0, 3, 0]]
    assert "general" in read(text).notes[0]


def test_skew_pattern_and_vector():
    skew = [[0, -2], [2, 0]]
    assert values(mtx("coordinate integer skew-symmetric", "2 2 1", "2 1 2")) == skew
    assert values(mtx("array integer skew-symmetric", "2 2", "2")) == skew
    assert values(mtx("array real symmetric", "2 2", "1", "2", "3")) == [[1, 2], [2, 3]]
    assert values(mtx("coordinate pattern general", "1 2 1", "1 2")) == [[0, 1]]
    assert values("%%MatrixMarket vector coordinate real general\n2 1\n2 7") == [[0], [7]]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_of_many_blocks(tmp_path, threads):
    matrix = sparse.random_array((900, 900), density=0.25, rng=1)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    text = (tmp_path / "a.mtx").read_bytes()
    assert len(text) > 2**22
    assert (read(text, threads).tensors[0].values != matrix).nnz == 0
    last_line = text.count(b"\n")
    with pytest.raises(InputError, match=f"line {last_line}: .* is not a number"):
        read(text[:-1] + b"x", threads)


@pytest.mark.parametrize(("suffix", "unpack"), [(".gz", gzip.decompress), (".bz2", bz2.decompress)])
def test_a_compressed_file_comes_back_compressed_with_its_comments(cli, tmp_path, suffix, unpack):
    pack = gzip.compress if suffix == ".gz" else bz2.compress
    (tmp_path / f"a.mtx{suffix}").write_bytes(pack(CLEAN.replace("-1.5", "0.01").encode()))
    assert cli("round", f"a.mtx{suffix}", "--method", "nearest", "--step", "0.3").status == 0
    written = unpack((tmp_path / f"a.rounded.mtx{suffix}").read_bytes()).decode()
    assert written == mtx("coordinate real general", "% é", "2 3 2", "1 1 249.9", "2 3 0.3")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tenths_are_written_as_tenths(cli, dtype):
    np.save("a.npy", [[0.31, 0.69]])
    options = ["--method", "nearest", "--step", "0.1", "--dtype", dtype]
    result = cli("round", "a.npy", "-o", "-", "--to", "mtx", *options)
    assert result.out.decode() == mtx("array real general", "1 2", "0.3", "0.7")


@settings(max_examples=400)
@given(
    st.sampled_from(["coordinate", "array"]),
    st.sampled_from(["real", "integer", "pattern"]),
    st.lists(st.text("0123456789.-+eD ,%\t\r\0", max_size=9), min_size=1, max_size=3),
)
def test_a_body_is_refused_or_read_as_python_reads_it(layout, field, lines):
    sparse_file = layout == "coordinate"
    size = f"9 9 {len(lines)}" if sparse_file else f"{len(lines)} 1"
    body = [f"1 {at + 1} {line}" if sparse_file else line for at, line in enumerate(lines)]
    source = Source("a", mtx(f"{layout} {field} general", size, *body).encode())
    try:
        data = reader.read(source, Selection()).tensors[0].values
    except InputError:
        return
    entries = [line.partition("%")[0].split() for line in "\n".join(body).splitlines()]
    words = [entry[-1].replace("D", "e") for entry in entries if entry]
    found = data.data if sparse_file else data.ravel()
    assert found.tolist() == [1 if field == "pattern" else float(word) for word in words]
