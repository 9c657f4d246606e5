"""A sweep's settings, as people write them."""

import pytest

from skyfare.errors import BadInput
from skyfare.spec import Task, grids
from skyfare.spec.sweeps import Options, changes_for, grouped

TASK = Task(run="train $EXTRA", envs={"LR": "0.1", "TAG": "a", "HF_TOKEN": "x"}, secrets={"KEY": "hidden"})
CLEAN = "LR,TAG\n1e-3,007\n0.10,café\n"


def envs(*axes, csv=None):
    rows = csv and grids.parse_settings(csv)
    return [each["envs"] for each in changes_for(TASK, grids.parse_grid(axes), rows)]


def test_values_stay_as_written_and_each_row_meets_each_combination():
    assert [each["LR"] for each in envs('LR=1e-3, 007,true,"[1,2]","",a=b')] == [
        *("1e-3", "007", "true", "[1,2]", "", "a=b")
    ]
    assert ["".join(each.values()) for each in envs("LR=1,2", "EXTRA=x,y", csv="TAG\na\nb")] == [
        *("a1x", "a1y", "a2x", "a2y", "b1x", "b1y", "b2x", "b2y")
    ]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
        (",,\n" + CLEAN.replace("\n", ",\n") + ",,\n\n").encode(),
        'LR , TAG\n"1e-3", "007"\n0.10 ,café'.encode(),
    ],
)
def test_a_csv_as_a_spreadsheet_saves_it(saved, tmp_path):
    (tmp_path / "s.csv").write_bytes(saved)
    assert grids.read_settings(tmp_path / "s.csv") == [{"LR": "1e-3", "TAG": "007"}, {"LR": "0.10", "TAG": "café"}]


@pytest.mark.parametrize(
    ("axes", "csv", "message"),
    [
        ([], None, "nothing to sweep"),
        (["LR"], None, "Write NAME=VALUE,VALUE"),
        (["LR=1,2,"], None, "LR has an empty value"),
        (["LR=[1,2],[3,4]"], None, "cut short"),
        (["LR=1,2,1"], None, "the value 1 twice"),
        (["LR=1", "LR=2"], None, "given twice"),
        (["lr=1,2"], None, "lr is not among the task's `envs`.*Did you mean `LR`"),
        (["KEY=1,2"], None, "KEY is a secret"),
        (["HF_TOKEN=1,2"], None, "named like a credential"),
        ([f"{key}={','.join(map(str, range(1000)))}" for key in ("LR", "TAG", "EXTRA")], None, "1,000,000,000 runs"),
        (["LR=1"], CLEAN, "in the settings too"),
        ([], "LR,TAG\n", "a line of values for each run"),
        ([], "My sweep\n" + CLEAN, "line 1: 'My sweep' is not a variable's name"),
        ([], "LR,LR\n1,2", "Two columns are named LR"),
        ([], "LR,TAG\n1,a\n2", "line 3: TAG has no value"),
        ([], "LR\n0,1\n", "line 2: '1' is in a column that has no name"),
        ([], "LR;TAG\n0,001;a", "line 2: LR is 0,001, which looks like a decimal comma"),
        ([], 'LR,TAG\n1,"a\n2,b\n', "Close any quote"),
        ([], CLEAN + CLEAN, "its own name for a value"),
        ([], "LR\n1\n2\n1", "Settings 1 and 3 are the same"),
    ],
)
def test_bad_settings_name_their_cause(axes, csv, message):
    with pytest.raises(BadInput, match=message):
        envs(*axes, csv=csv)


def test_options_that_would_do_nothing_are_refused():
    for given, message in [
        ({"halve_from": 5}, "by a metric"),
        ({"minimize": "a", "halving_factor": 3}, "first comparison"),
        ({"minimize": "a", "maximize": "b"}, "one goal"),
        ({"max_parallel": 0}, "max_parallel"),
        ({"max_cost": "$5"}, "no currency sign"),
    ]:
        with pytest.raises(BadInput, match=message):
            Options.given(given)


def test_runs_are_grouped_by_the_variables_that_paths_use_and_each_is_checked():
    task = TASK.overridden(dataset="s3://sets/${TAG}")
    groups = grouped(task, changes_for(task, {"LR": [1, 2], "TAG": ["a", "b"]}, None))
    assert [(each.task.expanded().dataset.uri, list(each.envs)) for each in groups] == [
        ("s3://sets/a", [0, 2]),
        ("s3://sets/b", [1, 3]),
    ]
    with pytest.raises(BadInput, match=r"envs.LR: This is 200,000 bytes.*\(LR=999"):
        grouped(task, changes_for(task, {"LR": ["1", "9" * 200_000]}, None))
