"""Data before words: a sentence is made last, and no code reads it."""

import ast

import pytest
from places import ROOT
from synthetic import measured

from layerprof._analysis.findings import diagnose, findings
from layerprof._analysis.text import advice, warnings
from layerprof._analysis.text.notes import heavy_overhead
from layerprof._model.situation import Situation
from layerprof._model.table import Table
from layerprof._model.topics import FindingKind
from layerprof._render import terminal
from layerprof._render.web.blocks import Ref, linked
from layerprof_probe.protocol.messages import Machine

#: The attributes, and the columns, that hold words for people.
WORDS = {"text", "label", "detail", "sentence", "advice", "evidence"}
READING_METHODS = {
    *("startswith", "endswith", "removeprefix", "removesuffix", "find", "rfind", "index"),
    *("split", "rsplit", "partition", "rpartition"),
}
REGEX_METHODS = {"search", "match", "fullmatch", "findall", "finditer", "sub", "split"}


def is_words(node):
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and node.slice.value in WORDS
    return isinstance(node, ast.Attribute) and node.attr in WORDS


def reads_words(node):
    if isinstance(node, ast.Compare):
        is_null_check = all(isinstance(each, ast.Is | ast.IsNot) for each in node.ops)
        return not is_null_check and any(map(is_words, [node.left, *node.comparators]))
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return False
    if node.func.attr in READING_METHODS and is_words(node.func.value):
        return True
    return node.func.attr in REGEX_METHODS and any(map(is_words, node.args))


def readings(source):
    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if reads_words(node)]


@pytest.mark.parametrize(
    "code",
    [
        "note.text == NO_FORWARD",
        "' ignored --' not in note.text",
        "each.label == 'Straggler'",
        "self.detail.startswith('of ')",
        "row['advice'].partition(' To test it: ')",
        "re.search(name, finding.evidence.text)",
    ],
)
def test_each_way_to_read_a_sentence_is_noticed(code):
    assert readings(code) == [code]


@pytest.mark.parametrize("package", ["_analysis", "_render", "_api", "_cli", "_measure"])
def test_no_code_compares_splits_or_searches_a_sentence(package):
    files = list((ROOT / "src/layerprof" / package).rglob("*.py"))
    assert files
    assert [(file.name, code) for file in files for code in readings(file.read_text("utf-8"))] == []


def test_every_kind_of_finding_has_advice_for_any_runtime():
    flags = {name: False for name, kind in Situation.__annotations__.items() if kind is bool}
    situation = Situation(precision="float32", faster_types=["float16"], category="matmul", **flags)
    # The remedy for memory that grows or runs out comes with its holder.
    for kind in set(FindingKind) - {FindingKind.OUT_OF_MEMORY, FindingKind.MEMORY_GROWS}:
        assert advice.general(kind, situation).endswith("."), kind


def crowded(model="model.py:build"):
    """A profile that ran on more threads than there are cores."""
    machine = Machine("a processor", cores=2, fast_types=None, system="Linux", python="3.11")
    return measured([600, 400], model=model, threads=8, machine=machine)._recording


def test_a_finding_has_its_kind_subjects_figures_and_trial():
    (finding,) = diagnose(crowded())
    assert finding.kind is FindingKind.TOO_MANY_THREADS
    assert finding.subjects == {"layers": ["layer0", "layer1"]}
    assert finding.figures == {"threads": 8, "cores": 2, "ranks": 1}
    assert finding.trial == "layerprof compare model.py:build --with threads=2"
    assert findings(crowded()).frame["advice"].to_list() == [f"Use 2 threads. To test it: {finding.trial}"]


def test_a_collections_commands_are_not_wrapped():
    models = ["first.py:build", "second.py:build"]
    table = Table.joined("findings", {model: findings(crowded(model)) for model in models})
    rows = terminal.draw(table.sort("source:desc"), 30).rows
    assert rows[2::3] == [f"   To test it: layerprof compare {model} --with threads=2" for model in reversed(models)]


def test_a_warning_that_profiles_share_keeps_its_kind():
    recordings = {
        name: measured([1], notes=[heavy_overhead(ratio)])._recording for name, ratio in (("a", 2.01), ("b", 2.02))
    }
    (shared,) = warnings.warnings_of(recordings)
    assert shared.is_a(heavy_overhead) and shared.subjects == {"profiles": ["a", "b"]}
    assert shared.text.startswith("a and b: Timing the layers made a step 2.0 times as long")


def test_a_subject_named_like_an_ordinary_word_is_linked_where_it_is_the_subject():
    step = Ref("step", "ranges", 0)
    parts = linked("40% of a step is in step (step.py:3), and in no layer.", [step])
    assert parts == ["40% of a step is in ", step, " (step.py:3), and in no layer."]
