import pytest

from app.jobs.documents import merge_patch, parse_document
from jobs.spec.errors import SpecError

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 50))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{i}: &a{i} {{<<: [*a{i - 1}, *a{i - 1}]}}\n" for i in range(1, 50)
)


def test_yaml_reads_as_people_mean_it():
    body = b"\xef\xbb\xbflr: 1e-3\r\nname: 2026-01-31\r\nx: &x {a: 1}\r\ny: {<<: *x, b: 2}\r\n"
    expected = {"lr": 0.001, "name": "2026-01-31", "x": {"a": 1}, "y": {"a": 1, "b": 2}}
    assert parse_document(body, is_yaml=True) == expected


@pytest.mark.parametrize(
    ("body", "is_yaml", "cause"),
    [
        pytest.param(LAUGHS, True, "aliases expand", id="aliases"),
        pytest.param(MERGES, True, "aliases expand", id="merges"),
        ("a: &a [*a]", True, "aliases expand"),
        pytest.param("a: " + "[" * 100_000, True, "nests deeper", id="deep yaml"),
        pytest.param('{"a": ' + "[" * 100_000, False, "nests deeper", id="deep json"),
        pytest.param('{"a": ' + "[" * 64 + "]" * 64 + "}", False, "nests deeper", id="65 levels"),
        ("seed: 1\nseed: 2", True, "'seed' appears twice"),
        ('{"seed": 1, "seed": 2}', False, "'seed' appears twice"),
        ("seed: 1", False, "Content-Type: application/yaml"),
        ("a: [1,\nb: }", True, "line 2"),
        ("a: !!python/name:os.getcwd", True, "not YAML"),
        ("a: !!bool maybe", True, "not YAML"),
        ("[1]", False, "must be an object"),
        ('{"name": "\\ud800"}', False, "not valid Unicode"),
    ],
)
def test_a_bad_document_is_refused_with_its_cause(body, is_yaml, cause):
    with pytest.raises(SpecError, match=cause):
        parse_document(body.encode(), is_yaml=is_yaml)


def test_a_patch_merges_unless_it_changes_the_type():
    spec = {"clip": {"type": "value", "max_value": 1, "when": "x"}, "seed": 1, "freeze": ["a"]}
    assert merge_patch(spec, {"clip": {"max_value": 2}, "seed": None, "freeze": []}) == {
        "clip": {"type": "value", "max_value": 2, "when": "x"},
        "freeze": [],
    }
    assert merge_patch(spec, {"clip": {"type": "value"}}) == spec
    assert merge_patch(spec, {"clip": {"type": "none"}})["clip"] == {"type": "none"}
