import pytest
import traces
from traces import event, kernel, launch

import layerprof

STATED = {"Collective name": "allreduce", "In msg nelems": 250_000, "Out msg nelems": 250_000, "dtype": "Float"}


def rank(folder, number, arrives, computes=10, size=4, operator="aten::mm"):
    """Its collective ends at 1,000."""
    collective = kernel("ncclDevKernel_Generic", arrives, 1000 - arrives, 2, stream=9)
    collective["args"] |= STATED | {"Group size": 4}
    events = [event("user_annotation", "ProfilerStep#1", 0, 1000), event("cpu_op", operator, 0, 5), launch(1, 1)]
    events += [kernel("gemm", 10, computes, 1), event("cpu_op", "c10d::allreduce_", 10, 5), launch(11, 2), collective]
    traces.write(folder / f"{number}.json", events, distributedInfo={"rank": number, "world_size": size})


def test_the_straggler_is_the_rank_that_is_waited_for(tmp_path):
    rank(tmp_path, 0, arrives=200, computes=290)
    rank(tmp_path, 1, arrives=900)
    rank(tmp_path, 2, arrives=500)
    profile = layerprof.load(tmp_path)
    assert profile.table("collectives").rows() == [
        ("all_reduce", 0, 1, 10**6, 800, 700, 700, 1.5e6 / 800e3),
        ("all_reduce", 1, 1, 10**6, 100, 0, 100, 15),
        ("all_reduce", 2, 1, 10**6, 500, 400, 500, 3),
    ]
    assert "rank 1  (the others wait 550 µs a step for it, on average; only 3 of the job's 4 ranks" in repr(profile)
    assert "rank 1" in profile.table("findings").filter(finding="straggler")["evidence"].item()


def test_one_rank_has_no_wait(tmp_path):
    rank(tmp_path, 0, arrives=200)
    assert layerprof.load(tmp_path / "0.json").table("collectives")["wait_us"].item() is None


@pytest.mark.parametrize("name", ["dpsk::ep::internode::dispatch<8>", "vllm::cross_device_reduce_2stage"])
def test_not_every_collective_is_named_nccl(tmp_path, name):
    profile = traces.load(tmp_path, [launch(0, 1), kernel(name, 5, 70, 1)])
    assert (
        profile.table("collectives")["duration_us"].item()
        == profile.table("device-time")["communication_us"].item()
        == 70
    )


def test_ranks_of_different_jobs_are_not_averaged_in_silence(cli):
    rank(cli.folder, 0, 200, size=2)
    rank(cli.folder, 5, 200, size=8)
    assert "source" in layerprof.load(cli.folder).table()
    assert "different jobs, of 2 and 8 ranks" in cli.refused("import", "0.json", "5.json", "-o", "x.lprof")
    rank(cli.folder, 0, 200, size=8, operator="aten::conv2d")
    assert any("different jobs" in each for each in layerprof.load(cli.folder).warnings)


@pytest.mark.parametrize(("ends", "waits"), [((1000, 1000, 1000), [700, 0, 400]), ((600, 1000, 1000), [None] * 3)])
def test_sends_that_end_together_on_all_ranks_are_one_exchange(tmp_path, ends, waits):
    for number, (arrives, end) in enumerate(zip((200, 900, 500), ends, strict=True)):
        events = [event("user_annotation", "ProfilerStep#1", 0, 1200), launch(1, 1)]
        events.append(kernel("ncclDevKernel_SendRecv", arrives, end - arrives, 1))
        for at in (1, 2):
            events += [launch(1 + at, 1 + at), kernel("ncclDevKernel_AllReduce", 1000 + 50 * at, 10, 1 + at)]
        traces.write(tmp_path / f"{number}.json", events, distributedInfo={"rank": number, "world_size": 3})
    assert layerprof.load(tmp_path).table("collectives").filter(name="send_recv")["wait_us"].to_list() == waits
