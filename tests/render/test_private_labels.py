"""What a user has written in a range's name."""

import base64
import gzip
import re

import traces

import layerprof


def test_no_secret_reaches_a_file_and_no_path_a_page(tmp_path):
    names = [
        "load /home/someone/data.bin",
        "get https://me:swordfish@example.invalid/x?token=abcdef123",
        "/model/fc/Gemm",
    ]
    events = [traces.event("user_annotation", name, 100 * at, 90) for at, name in enumerate(names)]
    events += [traces.event("cpu_op", "aten::mm", 100 * at + 5, 10) for at in range(3)]
    traces.load(tmp_path, events).save(tmp_path / "p.lprof")
    profile = layerprof.load(tmp_path / "p.lprof")
    assert "get https://<secret>@example.invalid/x?token=<secret>" in profile.table("ranges")["name"]
    profile.report(tmp_path / "p.html")
    page = (tmp_path / "p.html").read_text()
    page += "".join(
        gzip.decompress(base64.b64decode(each)).decode() for each in re.findall(r'"piece\d+">([^<]*)', page)
    )
    assert not re.search("someone|swordfish|abcdef123", page) and "load …/data.bin" in page and names[2] in page
