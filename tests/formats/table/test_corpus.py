"""Public tables, against the shapes and sums that pandas gives with explicit options."""

import numpy as np
import pytest

from drcli.errors import InputError

TABLES = [
    ("abs_census_sa1_by_sex.csv", {}, (1893, 2), 777650),
    ("btw2013_kerg_latin1.csv", {}, (299, 117), 562880965),
    ("drug_use_by_age.csv", {}, (17, 27), 62007.9),
    ("flights_od_long.csv", {}, (303, 304), 7009728),
    ("higgs_binary.tsv", {}, (500, 29), 8944.191),
    ("openreview_affinity_long.csv", {}, (10, 10), 48.775),
    ("synthpop_marginals.csv", {}, (21, 11), 38746),
    ("uk_census_constraints.csv", {}, (124, 24), 4871397),
    # The first row is the county, and the sum of its wards.
    ("uk_census_cars.csv", {}, (124, 2), 2387702 / 2),
    ("uk_census_cars.csv", {"totals": "none"}, (125, 2), 2387702),
    ("district_fractions_long.tsv", {"key": "fraction"}, (246, 239), 246.999994),
    ("populationsim_taz_controls.csv", {"columns": "HHSIZE1..HHSIZE4"}, (930, 4), 62041),
]


@pytest.fixture
def public(shared, read_table):
    folder = shared / "corpus" / "files" / "table"
    return lambda name, **options: read_table((folder / name).read_bytes(), name, **options)


@pytest.mark.parametrize(("name", "options", "shape", "total"), TABLES)
def test_shape_and_sum(name, options, shape, total, public):
    table = public(name, **options)
    assert table.shape == shape
    assert np.sum(table.data) == pytest.approx(total, rel=1e-12)


def test_states_become_groups(public):
    assert public("btw2013_kerg_latin1.csv").matrix.groupings[0].count == 16


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("district_fractions_long.tsv", "--index key1_id,key2_wkr_id --columns fraction"),
        ("populationsim_taz_controls.csv", "--columns HHSIZE1..HHSIZE4"),
    ],
)
def test_tables_of_several_matrices_show_the_command(name, options, public):
    with pytest.raises(InputError, match=f"drcli round {name} {options}"):
        public(name)
