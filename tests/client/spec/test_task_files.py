import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skyfare.cli import main
from skyfare.errors import BadInput
from skyfare.spec import Resources, Task, review
from skyfare.spec.files import TaskFile
from tests.needs import shared

TASK = "name: t\nresources:\n  accelerators: A100:8\nrun: |\n  echo a\n  echo b\n"


def parse(text):
    return TaskFile.parse(text, "task.yaml").only_task()


def test_every_public_sample_validates_with_the_expected_nodes_and_candidates(capsys):
    expected = json.loads(shared("tasks/expected.json").read_text())
    assert len(expected) == 30
    for name, file in expected.items():
        assert main(["validate", str(shared(f"tasks/{name}")), "--json"]) == 0
        for found, task in zip(json.loads(capsys.readouterr().out)["tasks"], file["tasks"], strict=True):
            candidates = [{**each, "use_spot": bool(each["use_spot"])} for each in found["candidates"]]
            assert (found["name"], found["num_nodes"]) == (task["name"], task["num_nodes"]), name
            if not task["ordered"]:
                for each in (candidates, task["candidates"]):
                    each.sort(key=lambda candidate: json.dumps(candidate, sort_keys=True))
            assert candidates == task["candidates"], name


def test_scalars_mean_what_their_author_meant():
    task = parse(
        'name: 123\nnum_nodes: "2"\nresources: {region: NO, use_spot: "true"}\n'
        "envs:\n  A: 3.10\n  B: 010\n  C: no\n  D: 12:30"
    )
    assert task.envs == {"A": "3.10", "B": "010", "C": "no", "D": "12:30"}
    assert (task.name, task.num_nodes, task.resources.region, task.resources.use_spot) == ("123", 2, "NO", True)
    assert parse("envs:\nresources:\nfile_mounts:\n") == parse("") == Task()


@pytest.mark.parametrize(
    ("written", "cards", "ranks"),
    [
        ("a10g", [(["A10G"], 1)], [0]),
        ('"H100: 8"', [(["H100"], 8)], [0]),
        ("V100-32:2", [(["V100-32GB"], 2)], [0]),
        ("A100-40GB", [(["A100"], 1)], [0]),
        ("[V100:1, A100:4]", [(["V100"], 1), (["A100"], 4)], [0, 1]),
        ("{V100: 2, A100:1}", [(["A100"], 1), (["V100"], 2)], [0, 0]),
        ("80GB:2", [(["A100-80GB", "H100", "H100-MEGA"], 2)], [0]),
        ("amd:80GB+:8", [(["MI300X"], 8)], [0]),
    ],
)
def test_accelerator_spellings(written, cards, ranks):
    candidates = parse(f"resources:\n  gpus: {written}").candidates
    assert [(each.accelerator.cards(), each.accelerator.count) for each in candidates] == cards
    assert [each.rank for each in candidates] == ranks


def test_alternatives_inherit_override_and_clear():
    first, second = parse("""
x-base: &base {cpus: 4+}
resources:
  <<: *base
  infra: aws/us-east-1
  labels: {a: 1}
  ordered:
    - {accelerators: L4, labels: {b: 2}}
    - {accelerators: T4, infra: gcp, cpus: null}
""").candidates
    assert (first.cloud, first.region, first.resources.cpus, first.resources.labels) == (
        "aws",
        "us-east-1",
        "4+",
        {"a": "1", "b": "2"},
    )
    assert (second.cloud, second.region, second.resources.cpus, second.rank) == ("gcp", None, None, 1)


def test_an_override_reaches_every_alternative_and_a_new_cloud_drops_the_old_region():
    task = parse("resources:\n  any_of:\n    - {infra: aws/us-east-1, gpus: L4}\n    - {infra: gcp/us-east1, gpus: T4}")
    moved = task.overridden(resources={"cloud": "gcp", "cpus": 8})
    assert [(each.cloud, each.region, each.resources.cpus) for each in moved.candidates] == [
        ("gcp", None, "8"),
        ("gcp", "us-east1", "8"),
    ]


def test_variables_are_filled_in_from_the_task_alone(monkeypatch):
    monkeypatch.setenv("SHELLS", "no")
    task = parse("envs: {B: data}\nsecrets: {S: x}\nfile_mounts:\n  /$B: s3://${B}/$S/$SHELLS\nrun: echo $B")
    assert task.expanded().file_mounts["/data"].source == "s3://data/x/$SHELLS"
    assert task.expanded().run == "echo $B"
    assert task.without_secrets()["secrets"] == {"S": None}


def test_a_task_built_in_code_is_checked_as_a_file_is():
    task = Task(run="true", resources=Resources(accelerators={"L4", "T4"}, cpus=4))
    task.num_nodes = 2
    task.envs["A"] = "b"
    assert Task(**json.loads(json.dumps(task.to_document()))) == task
    with pytest.raises(BadInput, match="num_nodes: This must be greater"):
        task.num_nodes = 0


@pytest.mark.parametrize(
    "raw",
    [
        b"\xef\xbb\xbf" + TASK.encode(),
        TASK.replace("\n", "\r\n").encode(),
        TASK.encode("utf-16"),
        TASK.replace("A100", "a100").encode(),
    ],
)
def test_files_from_other_editors_load_the_same(raw, tmp_path):
    (tmp_path / "task.yaml").write_bytes(raw)
    task = Task.from_yaml(tmp_path / "task.yaml")
    assert (task.run, task.candidates[0].accelerator.name) == ("echo a\necho b\n", "A100")


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("resources:\n  accelerator: A100", 2, "resources.accelerator: Unknown key. Did you mean `accelerators`?"),
        ("Run: x", 1, "Did you mean `run`?"),
        ("cpus: 4", 1, "It belongs under `resources`."),
        ("run: a\nname: b\nrun: c", 3, "given twice, on lines 1 and 3"),
        ("resources:\n\tcpus: 4", 2, "tab"),
        ("resources:\n  accelerators: H100: 8", 2, "Put the value in quotes"),
        ("resources:\n  accelerators: A100,H100", 2, "{A100, H100}"),
        ("resources:\n  accelerators: A100:0", 2, "a count above zero"),
        ("resources:\n  infra: aws\n  region: us-east-1", 3, "cannot be combined with `infra`"),
        ("\nnum_nodes: two", 2, "Write a whole number"),
        ("name:\u00a0a\nrun: b", 1, "no-break space"),
        ("```yaml\nrun: b\n```", 1, "Markdown fence"),
        ("run: [a, b]", 1, "Write one script"),
        ("limits:\n  max_duration: 48", 2, "with a unit"),
        ("name: a\nrun: 'b\nsetup: c", 2, "not closed"),
        ("run: !!python/object:os.system x", 1, "tags"),
        pytest.param(BOMB, 13, "20,000 values", id="alias bomb"),
        pytest.param("config: " + "[" * 5000, 1, "nested", id="deep"),
        pytest.param("#" * 2**21, None, "1 MB", id="large"),
    ],
)
def test_a_broken_file_gets_one_message_with_its_line_and_a_fix(text, line, words):
    with pytest.raises(BadInput) as raised:
        parse(text)
    assert raised.value.line == line
    assert raised.value.message.startswith("task.yaml") and words in raised.value.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("resources: {gpus: tpu-v6e-8}", "no TPUs"),
        ("resources: {infra: runpod/us}", "not on runpod"),
        ("pool: {workers: 2}", "no worker pools"),
        ("volumes: {/v: name}", "no named volumes"),
        ("envs: {NEEDED: }", "--env NEEDED=VALUE"),
        ("file_mounts: {/d: 'r2://bucket'}", "not r2://bucket"),
    ],
)
def test_what_cannot_apply_gets_a_plain_message(text, words):
    (problem,) = review.blockers(parse(text))
    assert words in problem.message


KEYS = st.sampled_from([*Task.model_fields, *Resources.model_fields, "uri", "url", "source", "max_cost", "/x"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.sampled_from(["A100:8", "4+", "1h", "aws/*"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=400)
@given(st.dictionaries(KEYS, VALUES, max_size=3).map(json.dumps) | st.text(" \n\t:-[]{}&*!|>'\"#a1<,?%", max_size=30))
def test_any_text_is_a_task_or_a_plain_error(text):
    try:
        for task in TaskFile.parse(text).tasks:
            list(review.blockers(task.expanded()))
            assert Task(**json.loads(json.dumps(task.to_document()))).candidates == task.candidates
    except BadInput as error:
        assert error.message


def test_a_home_that_does_not_exist_is_a_missing_path():
    [problem] = review.missing_paths(parse("workdir: ~no-such-user/code"))
    assert "There is no folder ~no-such-user/code" in problem.message


def test_a_bucket_in_a_list_of_local_paths_is_refused_and_not_dropped():
    with pytest.raises(BadInput, match="only local paths"):
        parse("file_mounts: {/data: {name: both, source: [./here, 's3://there']}}")
