"""GPUs' peaks by name, and FLOPs from hardware counters."""

import pytest

from layerprof._costs import peaks
from layerprof._measure import cpu_peaks


@pytest.mark.parametrize(
    "name", ["NVIDIA A100-SXM4-40GB MIG 1g.5gb", "GRID V100-8Q", "NVIDIA A10-12Q", "NVIDIA H100 80GB HBM3 MIG 3g.40gb"]
)
def test_a_share_of_a_gpu_has_no_roof(name):
    assert peaks.of_gpu(name) is None


def test_every_gpu_is_found_by_its_own_name_and_cites_a_source():
    for gpu in peaks._gpus():
        assert gpu["source"] and gpu["gbps"] > 0 and min(gpu["tflops"].values()) > 0
        assert peaks.of_gpu(gpu["name"]).bytes_per_s[0][1] == gpu["gbps"] * 1e9


@pytest.mark.parametrize(
    ("name", "gbps"),
    [
        ("Tesla V100S-PCIE-32GB", 1134),
        ("Tesla V100-SXM2-32GB", 900),
        ("NVIDIA H100 80GB HBM3", 3350),
        ("NVIDIA L4", 300),
    ],
)
def test_a_device_is_not_taken_for_one_of_a_like_name(name, gbps):
    assert peaks.of_gpu(name).bytes_per_s[0][1] == pytest.approx(gbps * 1e9, rel=0.01)


def test_the_cpus_peak_is_measured_with_avx512_only_where_all_of_it_is_there():
    assert cpu_peaks.widest_kernels({"avx2", *cpu_peaks.AVX512}) == {"OPENBLAS_CORETYPE": "SkylakeX"}
    assert cpu_peaks.widest_kernels({"avx2", "avx512f", "avx512cd"}) == {}


def counters(folder, instruction, count):
    path = folder / f"{instruction}.csv"
    metric = f"smsp__sass_thread_inst_executed_op_{instruction}_pred_on.sum"
    header = "ID,Kernel Name,Section Name,Metric Name,Metric Unit,Metric Value\n"
    path.write_text(f"{header}0,scale,Metrics,{metric},inst,{count}\n0,scale,Metrics,gpu__time_duration.sum,ns,2000\n")
    return path


def test_flops_are_unknown_until_all_three_instructions_are_counted(cli):
    files = [counters(cli.folder, *each) for each in (("ffma", 100), ("fadd", 50), ("fmul", 30))]
    assert "Import all three" in " ".join(cli("show", files[0]).stderr.split())
    assert cli.rows("show", files[0], "--table", "kernels")[0]["flops"] is None
    cli("import", *files, "-o", "all.lprof")
    assert cli.rows("show", "all.lprof", "--table", "kernels")[0]["flops"] == 280
