import polars as pl
from synthetic import measured

import layerprof
from layerprof._analysis.tables.sweep import series_names, sweep, verdict

XSP_LATENCIES_MS = [6.21, 6.83, 8.51, 12.80, 21.90, 40.03, 74.03, 142.89, 275.05]


def test_xsps_latencies_give_64_as_optimal_and_256_as_highest(cli, tab):
    for power, latency in enumerate(XSP_LATENCIES_MS):
        measured([[latency * 600, latency * 400]], batch_size=2**power, peak=2**power).save(
            cli.folder / f"runs/{power}.lprof"
        )
    rows = cli.rows("show", "runs", "--table", "sweep", "--budget", 25)
    chosen = [
        [row["batch_size"] for row in rows if row[mark]] for mark in ("optimal", "highest_throughput", "best_in_budget")
    ]
    assert chosen == [[64], [256], [16]]
    cli("report", "runs", "-o", "site")
    assert tab.open(cli.folder / "site/index.html").visit_all() == ["profiles", "sweep", "scaling"]


def test_each_series_has_its_own_choices(tmp_path):
    for model, latencies in {"flat": (10, 20, 40), "rising": (100, 110, 120)}.items():
        for batch, latency in zip((1, 2, 4), latencies, strict=True):
            measured([latency], batch_size=batch, model=model).save(tmp_path / f"{model}{batch}.lprof")
    rows = layerprof.load(tmp_path).table("sweep")
    assert rows.filter("optimal").select("model", "batch_size").rows() == [("flat", 1), ("rising", 4)]
    assert rows["highest_throughput"].sum() == 2


def test_the_largest_batch_is_optimal_if_the_rule_never_fires(tmp_path):
    for batch in (1, 2, 8):
        measured([[1000]], batch_size=batch).save(tmp_path / f"{batch}")
    assert layerprof.load(tmp_path).table("sweep")["optimal"].to_list() == [False, False, True]


def test_the_verdict_knows_the_budget_and_what_ran_out_of_memory():
    times = {1: 100, 2: 120, 4: 150}
    rows = sweep({str(batch): measured([times[batch]], batch_size=batch)._recording for batch in times}, 130).frame
    failed = pl.DataFrame({"batch_size": [8], "status": ["out-of-memory"]})
    said = verdict(rows, failed, 130)
    assert "Try larger" not in said and "Batch 4 is the largest that fits" in said and "the best is batch 2" in said


def test_an_optimum_does_not_hide_a_later_rise(tmp_path):
    for batch, latency in {1: 100, 2: 200, 4: 200}.items():
        measured([latency], batch_size=batch).save(tmp_path / f"{batch}.lprof")
    rows = layerprof.load(tmp_path).table("sweep")
    assert rows.filter("optimal")["batch_size"].item() == 4 or verdict(rows, rows).endswith("but batch 4 by +100.0%.")


def test_a_runtime_names_its_series_once():
    runtimes = ["onnxruntime", "openvino"]
    recordings = {each: measured([1], runtime=each, settings={"runtime": each})._recording for each in runtimes}
    assert series_names(sweep(recordings).frame, recordings).to_list() == runtimes


def test_a_setting_with_a_comma_names_its_series_whole():
    given = ["sizes=(1, 2)", "sizes=(1, 3)"]
    recordings = {each: measured([1], settings={"arg": [each]})._recording for each in given}
    assert series_names(sweep(recordings).frame, recordings).to_list() == given
