"""Compressed files, archives and pipes. Each is told by its content, so none here has a telling name."""

import bz2
import gzip
import io
import lzma
import os
import random
import subprocess
import tarfile
import tempfile
import zipfile

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from traces import contents, event, one_operator, write

import layerprof
from layerprof._decode import archives, source


def zipped(members, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(members):
    """A member given as text is a link."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


STREAMS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstandard.compress}
ARCHIVES = {
    "zip": zipped,
    "stored zip": lambda members: zipped(members, zipfile.ZIP_STORED),
    "tar": tarred,
    "tar.gz": lambda members: gzip.compress(tarred(members)),
    "tar.zst": lambda members: zstandard.compress(tarred(members)),
    "tar.gz in a zip": lambda members: zipped({"job.tgz": gzip.compress(tarred(members))}),
}
FORMS = {
    **STREAMS,
    **{name: lambda content, pack=pack: pack({"logs/t": content}) for name, pack in ARCHIVES.items()},
    "gz twice": lambda content: gzip.compress(gzip.compress(content)),
    "gz in a zip": lambda content: zipped({"t": gzip.compress(content)}),
    "by macOS": lambda content: zipped({"t": content, "__MACOSX/._t": b"\0\5", ".DS_Store": b"\0"}),
}


def each_of(forms):
    return pytest.mark.parametrize("pack", forms.values(), ids=forms)


def load(folder, content):
    (folder / "input").write_bytes(content)
    return layerprof.load(folder / "input")


@pytest.fixture
def trace(tmp_path_factory):
    return one_operator(tmp_path_factory.mktemp("plain") / "t.json").read_bytes()


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """The contents of a saved profile and of its report, by their names."""
    folder = tmp_path_factory.mktemp("outputs")
    profile = layerprof.load(one_operator(folder / "t.json"))
    profile.save(folder / "p.lprof")
    profile.report(folder / "p.html")
    return {name: (folder / name).read_bytes() for name in ("p.html", "p.lprof")}


@pytest.fixture(scope="module")
def long_trace(tmp_path_factory):
    """Over the part of a tar's member that is kept in memory."""
    chance = random.Random(0)
    events = [event("cpu_op", "aten::mm", 20 * at, 10, note=chance.randbytes(300).hex()) for at in range(2000)]
    return write(tmp_path_factory.mktemp("plain") / "t.json", events).read_bytes()


@each_of(FORMS)
def test_a_trace(tmp_path, long_trace, pack):
    profile = load(tmp_path, pack(long_trace))
    assert profile.table("operators").select("calls", "self_us").rows() == [(2000, 20_000)]
    assert not any("cut short" in each for each in profile.warnings)


@each_of(FORMS)
def test_a_saved_profile(tmp_path, outputs, pack):
    assert load(tmp_path, pack(outputs["p.lprof"])).table()["duration_us"].to_list() == [10]


@each_of(STREAMS)
@given(content=st.binary(max_size=50), repeats=st.sampled_from([1, 20_000]), cut=st.floats(0, 1))
def test_streams_may_follow_one_another(pack, content, repeats, cut):
    whole = b"x" + content * repeats
    at = int(cut * len(whole))
    packed = pack(whole[:at]) + pack(whole[at:]) + bytes(7)
    assert archives.piped(source.Path("pipe"), io.BytesIO(packed)).content == whole


@each_of(FORMS)
def test_a_file_that_is_cut_short_says_so(tmp_path, long_trace, pack):
    packed = pack(long_trace)
    try:
        said = " ".join(load(tmp_path, packed[: len(packed) * 9 // 10]).warnings)
    except layerprof.InputError as error:
        said = str(error)
    assert "cut short" in said


@each_of(ARCHIVES)
def test_an_archive_is_read_as_a_folder_is(tmp_path, trace, pack):
    ranks = {
        f"job/{rank}.json": one_operator(tmp_path / "t", duration=10 + 20 * rank, distributedInfo={"rank": rank})
        .read_bytes()
        for rank in (0, 1)
    }  # fmt: skip
    assert load(tmp_path, pack(ranks)).table()["duration_us"].to_list() == [20]
    both = load(tmp_path, pack({"a": trace, "b": trace, "notes.txt": b"Hello"}))
    assert both.table()["source"].to_list() == ["a", "b"]
    assert len(both.warnings) == 1 and "notes.txt is not a profile" in both.warnings[0]


@each_of(ARCHIVES)
def test_an_archive_of_a_report_and_its_profile(tmp_path, outputs, pack):
    assert load(tmp_path, pack(outputs)).table()["duration_us"].to_list() == [10]


@each_of(ARCHIVES)
def test_no_member_is_written_by_its_path(cli, monkeypatch, trace, pack):
    (cli.folder / "in").mkdir()
    (cli.folder / "in/input").write_bytes(pack({"../up.json": trace, str(cli.folder / "absolute.json"): trace}))
    before = contents(cli.folder)
    monkeypatch.setattr(tempfile, "tempdir", str(cli.folder / "in"))
    cli("report", "in/input", "-o", "in/site")
    assert {name for name in contents(cli.folder) if name.parts[:2] != ("in", "site")} == set(before)
    assert len(list((cli.folder / "in/site").glob("*.html"))) == 3


def test_a_link_in_a_tar_is_not_followed(tmp_path):
    with pytest.raises(layerprof.InputError, match="archive with no profile"):
        load(tmp_path, tarred({"t.json": str(one_operator(tmp_path / "outside.json"))}))


@each_of({name: pack for name, pack in FORMS.items() if name not in ("tar", "stored zip")})
def test_the_limit_on_unpacking(tmp_path, monkeypatch, trace, pack):
    monkeypatch.setattr(source, "RATIO_FROM_BYTES", 2**20)
    with pytest.raises(layerprof.InputError, match="500 times its size"):
        load(tmp_path, pack(trace.replace(b'"args"', b" " * 2**23 + b'"args"')))


def test_other_limits_of_archives(tmp_path, trace):
    for packed, message in (
        (zipped({str(number): trace for number in range(257)}), "over 256 files"),
        (zipped({"t": trace}, zipfile.ZIP_BZIP2), "rare method"),
        (tarred({"t" * 200_000: trace}), "damaged"),
    ):
        with pytest.raises(layerprof.InputError, match=message):
            load(tmp_path, packed)


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
@each_of({"plain": bytes, "zst": FORMS["zst"], "zip": FORMS["zip"]})
def test_standard_input(cli, trace, pack, name):
    reader, writer = os.pipe()
    os.write(writer, pack(trace))
    os.close(writer)
    cli("import", name, "-o", "p.lprof", stdin=reader)
    os.close(reader)
    assert layerprof.load(cli.folder / "p.lprof").table()["duration_us"].to_list() == [10]


def test_empty_standard_input(cli):
    assert "standard input is empty" in cli("show", "-", stdin=subprocess.DEVNULL, status=2).stderr
