"""Secrets reach no file, and a page has no example's text, no host's name and no absolute path."""

import base64
import gzip
import re
import stat
import zipfile

import pytest
from traces import one_operator

import layerprof
from layerprof_probe.protocol.privacy import masked, masked_setting

KEY = "hf_" + "a1" * 17


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("token=abc def", "token=<secret>"),
        ("HF_TOKEN=1234", "HF_TOKEN=<secret>"),
        ("db_password='x'", "db_password=<secret>"),
        (f"who={KEY}", "who=<secret>"),
        ("config={'apiKey': 'hunter22', 'depth': 3}", "config={'apiKey': '<secret>', 'depth': 3}"),
        ("url=https://me:hunter22@example.com/x?sig=abc&v=2", "url=https://<secret>@example.com/x?sig=<secret>&v=2"),
        *((each, each) for each in ("max_tokens=8", "tokenizer=bert", "pad_token=[PAD]", "token=True", "key_size=64")),
    ],
)
def test_a_secret_is_told_by_its_name_or_its_form(given, shown):
    assert masked_setting(given) == shown == masked_setting(shown)


def test_an_error_that_quotes_a_secret():
    assert masked("KeyError: 'hunter22' in 1", ["token=hunter22", "secret=1"]) == "KeyError: '<secret>' in 1"


def unpacked(page):
    html = page.read_text("utf-8").replace("<wbr>", "")
    pieces = re.findall(r'id="piece\d+">([^<]+)<', html)
    return html + "".join(gzip.decompress(base64.b64decode(each)).decode() for each in pieces)


MODEL = """\
import torch

def build(token, batch_size=1):
    if batch_size > 1:
        raise ValueError(f"refused: {token}")
    return torch.nn.Linear(512, 512), torch.ones(64, 512)
"""


def test_files_of_a_run_and_of_a_sweep(cli, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("alice")
    (elsewhere / "net.py").write_text(MODEL)
    arguments = f"{elsewhere}/net.py:build", "--arg", "token=hunter22", "--runs", 2, "--threads", 1
    cli("sweep", *arguments, "--batch", "1,2", "-o", "sweep")
    cli("report", "sweep", "-o", "site")
    profiles = list((cli.folder / "sweep").glob("*.lprof"))
    assert len(profiles) == 2
    assert not any(b"hunter22" in zipfile.ZipFile(each).read("manifest.json") for each in profiles)
    for page in cli.folder.rglob("*.html"):
        text = unpacked(page)
        assert "…/net.py" in text and "hunter22" not in text and str(elsewhere) not in text, page


def test_a_page_has_no_example_and_no_host(cli):
    profile = layerprof.load(one_operator(cli.folder / "trace.json", host_name="alices-laptop"))
    profile._recording.manifest.settings = {"example": "My diagnosis is private"}
    profile.report(cli.folder / "page.html")
    assert not re.search("alices|diagnosis", unpacked(cli.folder / "page.html"))
    assert profile.table("summary")["host"].item() == "alices-laptop"


def test_a_site_tells_its_machines_apart_without_naming_them(cli):
    for number, host in enumerate(["bobs-box", "alices-laptop"]):
        one_operator(cli.folder / f"traces/{number}.json", host_name=host)
    cli("report", "traces", "-o", "site")
    index = unpacked(cli.folder / "site/index.html")
    assert "machine 1" in index and "machine 2" in index and not re.search("alices|bobs", index)


def test_only_our_own_page_is_replaced_and_it_keeps_its_mode(cli):
    one_operator(cli.folder / "trace.json")
    (cli.folder / "page.html").write_text("---\ntitle: Mine\n---\n")
    assert "did not write" in cli.refused("report", "trace.json", "-o", "page.html")
    (cli.folder / "page.html").write_text("")
    (cli.folder / "page.html").chmod(0o600)
    for _ in range(2):
        cli("report", "trace.json", "-o", "page.html")
    assert stat.S_IMODE((cli.folder / "page.html").stat().st_mode) == 0o600


def test_a_sites_last_page_goes_with_its_source(cli):
    trace = one_operator(cli.folder / "traces/only.json")
    cli("report", "traces", "-o", "site")
    assert (cli.folder / "site/only.html").exists()
    trace.unlink()
    cli("report", "traces", "-o", "site")
    assert [page.name for page in (cli.folder / "site").glob("*.html")] == ["index.html"]
