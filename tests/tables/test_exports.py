"""Tables as pandas, R and statistical offices write them. In the tables below, | ends a line."""

import zipfile

import openpyxl
import pytest

# Each with its columns of codes, from 0, and its number of header lines.
CODED = {
    "crosstab": ("q,1,2|1,134,170|2,151,160|3,143,142", [0], 1),
    "value counts": ("smoker,count|1,472|0,428", [0], 1),
    "sizes of groups": ("sex,q,0|1,1,134|1,2,151|1,3,143|2,1,170|2,2,160|2,3,142", [0, 1], 1),
    "frequencies": ("size,households|1,1234|2,2341|3,871|4,612|5,198", [0], 1),
    "from R": (",Var1,Var2,Freq|1,4,3,1|2,6,3,2|3,8,3,12|4,4,4,8|5,6,4,4|6,8,4,0", [0, 1, 2], 1),
    "on the right": ("day,n,imd|a,233,1|a,118,2|a,402,3|b,236,1|b,121,2|b,399,3", [0, 2], 1),
    "uneven codes": ("sex,count,eth|F,123,1|F,41,2|F,77,5|M,131,1|M,62,3|M,9,5", [0, 2], 1),
    "tally": ("Stunden,Personen|12,123|21,88|33,212|41,41", [0], 1),
    "before a code": ("Lokal,Wahlkreis,A|101,7,123|102,7,41|205,8,77|206,8,33", [0, 1], 1),
    "foreign years": ("vuosi,miehet,naiset|2019,412,398|2021,433,401|2020,77,93", [0], 1),
    "places": ("site,lat,lon,visitors|A,51.507,-0.128,1234|B,53.481,-2.243,877", [0, 1, 2], 1),
    "margins": ("area,N,N,S,S,All|sex,1,2,1,2,|a,77,86,57,83,303|b,77,79,74,83,313", [0], 2),
    "uneven groups": ("area,N,N,S,S|kind,1,2,1,3|a,77,86,57,83|b,77,79,74,83", [0], 2),
    "side by side": ("Table A,,,Table B,|area,men,,kind,cars|N,12,,X,41|S,27,,Y,23", [0, 2, 3], 2),
}


def cells(text):
    return [line.split(",") for line in text.replace("|", "\n").splitlines()]


@pytest.mark.parametrize("name", CODED)
def test_codes_stay_and_counts_are_rounded(name, publish):
    text, codes, header = CODED[name]
    old, new = cells(text), cells(publish(text).text)
    assert new[:header] == old[:header]
    for before, after in zip(old[header:], new[header:], strict=True):
        for column, (was, now) in enumerate(zip(before, after, strict=True)):
            if column in codes:
                assert now == was
            else:
                assert int(now) % 5 == 0 and abs(int(now) - int(was)) < 5


def test_a_share_with_an_unknown_name_is_recomputed_in_a_small_table(publish):
    done = publish(
        "kunta,a,b,osuus|A,1812,1403,77.4|B,21377,15902,74.4|C,16233,11318,69.7|D,912,501,54.9"
    )
    for _, base, top, share in cells(done.text)[1:]:
        assert share == f"{100 * int(top) / int(base):.1f}"


def test_two_rows_do_not_make_a_measure_a_share(publish):
    assert "." not in publish("name,apples,pears|ra,200,35.6|rb,203,74.4").text


def test_a_running_sum_needs_no_name(publish):
    rows = cells(publish("m,new,kertymä|a,112,112|b,333,445|c,227,672|d,41,713|e,518,1231").text)
    assert [int(row[2]) for row in rows[1:]] == [
        sum(int(row[1]) for row in rows[1:end]) for end in range(2, 7)
    ]


def test_the_limits_of_a_rate_and_counts_of_counts_are_questions(publish):
    done = publish("g,events,py,rate,lo|A,123,10234,12.02,9.99|B,87,9120,9.54,7.64")
    assert done.options[-2:] == ["--keep", "lo"]
    assert "/" not in publish("g,cases,n|A,12/123,123|B,7/88,88").text


def test_a_step_that_moves_no_count_is_meant_for_the_percentages(publish):
    done = publish("answer,a,b|yes,33.3%,41.3%|no,66.7%,58.7%|n,1234,987", step=1)
    assert "." not in done.text and "n,1234,987" in done.text


@pytest.mark.parametrize(
    "text", ["Total patients,86||{}", "Table 1: 86 patients||{}", "{}||Note: total of 86 patients"]
)
def test_a_note_does_not_give_back_the_total(text, publish):
    table = "area,a,b|N,12,33|S,27,14"
    assert "86" not in publish(text.format(table)).text
    assert not publish(text.replace("86", "87").format(table)).asked


def test_a_total_in_a_heading_is_published_only_on_request(publish):
    done = publish("answer,Treated (n=211),Control|yes,123,141|no,88,72")
    assert len(done.asked) == 1 and done.options[-2:] == ["--keep", "text:all"]


def test_an_embedded_object_is_not_published_unseen(publish):
    book = openpyxl.Workbook()
    for row in (["area", "n"], ["N", 12], ["S", 27]):
        book.active.append(row)
    book.save("in.xlsx")
    with zipfile.ZipFile("in.xlsx", "a") as archive:
        archive.writestr("xl/embeddings/old.bin", "12 27")
    assert publish("in.xlsx::Sheet", output="out.xlsx").asked
    with zipfile.ZipFile("out.xlsx") as archive:
        assert "xl/embeddings/old.bin" not in archive.namelist()


def test_one_repeated_number_does_not_prove_a_list_of_edges(publish):
    assert publish("199,749,1.5|166,605,6.6|199,257,6.3|780,656,3.1|653,160,4.7|566,423,2.6").asked


def test_a_second_header_needs_no_blank_line(publish):
    done = publish("area,a,b|N,12,33|S,27,14|kind,cars,bikes|P,41,18|Q,23,52")
    assert done.options[-2:] == ["--rows", "1-3"]
