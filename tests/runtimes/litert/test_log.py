import pytest
from pasted import assert_unchanged, columns, in_every_form, load, notes, without

import layerprof

#: Type, milliseconds a call, calls and name.
ROWS = [
    ("CONV_2D", 2.0, 1, "[net/relu/Relu;net/conv/Conv2D]:0"),
    ("Convolution (NHWC, QC8) IGEMM", 0.25, 4, "Delegate/Convolution (NHWC, QC8) IGEMM:0"),
    ("TfLiteXNNPackDelegate", 0.5, 1, "[net/a, net/b]:7"),
    ("LOGISTIC", 0.5, 1, "[out]:3"),
]
START = "INFO: STARTING!\nINFO: Num threads: [4]\nINFO: Graph: [m.tflite]\n"
REGULAR = "INFO: Operator-wise Profiling Info for Regular Benchmark Runs:\n"


def table(rows, has_start=False):
    total, running = sum(each * calls for _, each, calls, _ in rows), 0
    start = "\t[start]" * has_start
    text = f"\t  [node type]{start}\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]\n"
    for kind, each, calls, name in rows:
        running += (share := 100 * each * calls / total)
        start = "\t 7.000" * has_start
        text += f"\t{kind:>24}{start}\t 9.000\t{each:9.3f}\t{share:7.3f}%\t{running:7.3f}%\t 0.000\t{calls:9}\t{name}\n"
    return (
        f"====== Run Order ======\n{text}\n====== Top by Computation Time ======\n{text}\n"
        f"Number of nodes executed: {len(rows)}\nTimings (microseconds): count=50 curr=1 avg={1000 * total} std=2\n"
    )


def log(rows=ROWS, has_start=False):
    return (
        f"{START}INFO: Inference timings in us: Init: 5, First inference: 9, Warmup (avg): 7, Inference (avg): 4100\n"
        f"INFO: Profiling Info for Benchmark Initialization:\n{table([('AllocateTensors', 9, 1, 'AllocateTensors/0')])}"
        f"{REGULAR}{table(rows, has_start)}"
    )


@pytest.mark.parametrize("has_start", [False, True])
def test_layers(tmp_path, has_start):
    profile = load(tmp_path, log(has_start=has_start))
    assert columns(profile, "name", "type", "category", "sources", "dtype", "duration_us") == [
        ("net/relu/Relu", "CONV_2D", "convolution", ["net/relu/Relu", "net/conv/Conv2D"], None, 2000),
        (ROWS[1][3], "Convolution", "convolution", None, "int8", 1000),
        ("net/a (delegate partition)", "TfLiteXNNPackDelegate", "other", None, None, 500),
        ("out", "LOGISTIC", "activation", ["out"], None, 500),
    ]
    assert profile.table("kernel-names")["name"].to_list() == [ROWS[1][0]]
    assert profile.table("summary").select("device", "threads", "latency_us").row(0) == ("cpu", 4, None)


def test_notes(cli):
    said = notes(cli, log())
    assert "mean latency of 4.10 ms" in said
    assert "whole partition" in said


def test_the_gpu_delegate(tmp_path):
    label = "convolution_2d 0 -> relu 1"
    profile = load(tmp_path, log([(label, 0.3, 1, f"Delegate/{label}:0")]))
    assert columns(profile, "type", "duration_us") == [("convolution_2d", 300)]
    assert profile.table("summary")["device"][0] is None


@pytest.mark.parametrize("heading", ["Delegate internal: ", "Subgraph (index: 1, name: body) profile:"])
def test_inner_tables_are_not_counted_again(tmp_path, heading):
    text = f"{log()}{heading}\n{table([('ADD', 0.1, 3, '[inner]:0')])}"
    assert load(tmp_path, text).table("summary")["layer_sum_us"][0] == 4000


def test_inner_rows_are_not_counted_again(tmp_path):
    text = log([*ROWS, ("DelegateOpInvoke", 0.4, 1, "Delegate/add:0")])
    assert load(tmp_path, text).table("summary")["layer_sum_us"][0] == pytest.approx(4000, abs=0.1)


def test_the_csv_form(tmp_path):
    text = (
        "====== Run Order ======\nnode type, first, avg_ms, %, cdf%, mem KB, times called, name\n"
        "Add (ND, F32), 0.2, 0.15, 100%, 100%, 0, 1, Delegate/Add (ND\t F32):0\n\nNumber of nodes executed: 1\n"
    )
    found = columns(load(tmp_path, text), "name", "dtype", "duration_us")
    assert found == [("Delegate/Add (ND, F32):0", "float32", 150)]


@in_every_form
@pytest.mark.parametrize("has_start", [False, True])
def test_pasted(tmp_path, form, has_start):
    assert_unchanged(tmp_path, log(has_start=has_start), form)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START, "no Run Order table.*--enable_op_profiling=true"),
        (log().partition(REGULAR)[0], "cut short before"),
        (log().partition("LOGISTIC")[0].rstrip(), "ends at 87.5% of the time"),
        (without(log(), "IGEMM"), "has 3 rows, for 4 nodes"),
        (without(without(log(), "IGEMM"), "Number of nodes"), "has a gap"),
        (log() + log(ROWS[:2]), "2 runs of benchmark_model"),
        (table([("Conv2D", 1, 1, "net/conv")]), "TensorFlow's benchmark_model, not LiteRT's"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(layerprof.InputError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("filler", [" ", "1 ", "1", ",", "(N", "Subgraph (index: 1", "]:1"])
def test_very_long_lines_are_read(tmp_path, filler):
    long = f"a{filler * 100_000}b"
    profile = load(tmp_path, log([(long, 1, 1, f"Delegate/{long}"), ("ADD", 1, 1, f"[{long}]")]))
    assert columns(profile, "duration_us") == [(1000,), (1000,)]


@pytest.mark.parametrize(("name", "count", "total"), [("mobilenet-v2", 65, 42_696), ("2019", 31, 394_057)])
def test_public_logs(shared, name, count, total):
    layers = layerprof.load(shared / f"traces/logs/tflite-{name}.txt").table("layers")
    assert (layers.height, layers["duration_us"].sum()) == (count, pytest.approx(total))


def test_doctor_lists_the_logs(cli):
    assert "TensorRT trtexec OpenVINO benchmark_app LiteRT benchmark_model" in " ".join(cli("doctor").stdout.split())
