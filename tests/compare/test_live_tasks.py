"""`compare` on sentences, with the user's own measure and rules, and saved for later."""

import json

import numpy as np
import onnx
import pytest
import tokenizers

WORDS = ["[UNK]", "[PAD]", "good", "bad", "plain"]
SENTENCES = ["good good", "bad", "plain", "good bad bad plain", "plain plain good"]
QUICK = ["--processes", 1, "--runs", 5, "--threads", 1]


def save(file, nodes, inputs, outputs, **weights):
    tensor, make = onnx.helper.make_tensor_value_info, onnx.helper.make_node
    graph = onnx.helper.make_graph(
        [make(kind, reads, [name], name=name, **more) for kind, reads, name, more in nodes],
        "g",
        [tensor(*each) for each in inputs],
        [tensor(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [onnx.numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8), file)


def classifier(file, plain, length="length"):
    """It sums its words' scores. Padding has none."""
    table = np.float32([[0, 0], [0, 0], [-1.5, 1.5], [1.25, -1.25], [-plain, plain]])
    nodes = [("Gather", ["table", "input_ids"], "rows", {}), ("ReduceSum", ["rows", "axis"], "logits", {"keepdims": 0})]
    save(file, nodes, [("input_ids", onnx.TensorProto.INT64, [1, length])], ["logits"], table=table, axis=[1])


@pytest.fixture
def models(cli):
    classifier(cli.folder / "a.onnx", plain=0.01)
    classifier(cli.folder / "b.onnx", plain=-0.01)
    (cli.folder / "examples").mkdir()
    for number, text in enumerate(SENTENCES):
        ids = [[WORDS.index(word) for word in text.split()]]
        np.savez(cli.folder / f"examples/{number}.npz", input_ids=ids, label=int("bad" not in text))
    return ["a.onnx", "b.onnx"]


def save_processor(home, words=WORDS):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    home.mkdir()
    tokenizer.save(str(home / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]", "unk_token": "[UNK]"}
    (home / "tokenizer_config.json").write_text(json.dumps(settings))


def test_what_is_saved_beside_equal_weights_is_compared_too(cli, models):
    forms = {"a": (WORDS, ["no", "yes"]), "words": ([*WORDS[:2], "bad", "good", "plain"], ["NO", "YES"])}
    for name, (words, labels) in (forms | {"labels": (WORDS, ["yes", "no"])}).items():
        save_processor(cli.folder / name, words)
        classifier(cli.folder / name / "model.onnx", plain=0.01)
        (cli.folder / name / "config.json").write_text(json.dumps({"id2label": dict(enumerate(labels))}))
    (cli.folder / "s.txt").write_text("\n".join(SENTENCES))
    for other, dataset, expected in [
        ("words", "s.txt", "B changes 4 of 5 labels"),
        ("labels", "examples", "class 0 is “no” in A, and “yes” in B"),
    ]:
        asked = ["--dataset", dataset, "--only", "outputs", "--fail-on", "top1<99"]
        done = cli("compare", "a/model.onnx", f"{other}/model.onnx", *asked, status=1)
        assert expected in " ".join((done.stdout + done.stderr).split())


def test_sentences_go_through_the_processor_and_changed_labels_come_first(cli, models):
    save_processor(cli.folder / "processor")
    (cli.folder / "s.txt").write_text("\r\n\r\n".join(SENTENCES), encoding="utf-8-sig")
    classifier(cli.folder / "b.onnx", plain=-0.01, length=6)
    command = ["compare", *models, "--dataset", "s.txt", "--only", "outputs", "--fail-on", "top1<99"]
    assert "--processor" in cli.refused(*command)
    done = cli(*command, "--processor", "processor", "--by", "examples", "--format", "json", status=1)
    assert done.stderr.count("B changes 1 of 5 labels.") == 1 and "Rule broken: top1<99" in done.stderr
    first, *others = json.loads(done.stdout)
    assert [first[key] for key in ("name", "text", "a_label", "b_label", "a_us")] == ["s.txt:5", "plain", 1, 0, None]
    assert [row["top1_agreement_pct"] for row in others] == [100] * 4


def test_a_saved_comparison_gives_the_same_page_again_with_its_metric_and_rules(cli, models, tab):
    (cli.folder / "m.py").write_text("def right(a, b, example):\n    return b['logits'].argmax() == example['label']\n")
    asked = ["--dataset", "examples", "--metric", "m.py:right", "--fail-on", "metric<0.9", "--fail-on", "top1<50"]
    done = cli("compare", *models, *asked, *QUICK, "-o", "out", status=1)
    said = " ".join((done.stdout + done.stderr).split())
    assert "Your metric 0.8 (the mean of 5 examples" in said and "Latency, p95" in said and "crosses the limit" in said
    page = (cli.folder / "out/compare.html").read_bytes()
    cli("diff", "out/a.lprof", "out/b.lprof", "--html", "out/compare.html")
    cli("report", "out", "-o", "again.html")
    assert (cli.folder / "out/compare.html").read_bytes() == page == (cli.folder / "again.html").read_bytes()
    rows = cli.rows("diff", "out/a.lprof", "out/b.lprof", "--by", "examples")
    assert rows[0]["name"] == "2.npz" and all(row["a_us"] > 0 and row["b_us"] > 0 for row in rows)
    cli("diff", "out/a.lprof", "out/b.lprof", "--fail-on", "top1<99", status=1)
    cli("diff", "out/b.lprof", "out/a.lprof", "--fail-on", "top1<1", status=2)
    cli("report", "out", "-o", "site")
    tab.open(cli.folder / "site/index.html").page.get_by_text("A: a.onnx → B: b.onnx").click()
    tab.expect(tab.page.locator("body")).to_contain_text("Rule broken: metric<0.9")


def test_a_metric_that_raises_or_an_example_that_does_not_fit_is_one_error_that_names_it(cli, models):
    (cli.folder / "m.py").write_text("def odd(a, b, example):\n    return 1 / int(example['label'])\n")
    command = ["compare", *models, "--dataset", "examples", "--only", "outputs"]
    assert "failed on 1.npz with ZeroDivisionError" in cli.refused(*command, "--metric", "m.py:odd")
    np.savez(cli.folder / "examples/3.npz", input_ids=[[99]])
    assert "3.npz" in cli.refused(*command)


@pytest.mark.parametrize("only", [[], ["--only", "speed"]])
def test_no_speed_up_is_claimed_for_less_output(cli, only):
    for name, length in (("a", 100), ("b", 84)):
        inputs = [("x", onnx.TensorProto.FLOAT, [1, 1])]
        save(
            cli.folder / f"{name}.onnx", [("Expand", ["x", "shape"], "audio", {})], inputs, ["audio"], shape=[1, length]
        )
    done = cli(
        "compare", "a.onnx", "b.onnx", "--processes", 3, "--runs", 1, "--fail-on", "latency>1e9%", *only, status=2
    )
    assert "makes 16% less output" in " ".join(done.stdout.split()) and "Speed-up" not in done.stdout
