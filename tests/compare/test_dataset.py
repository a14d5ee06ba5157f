import pytest

from layerprof import InputError
from layerprof._measure import dataset
from layerprof_probe.inputs.media import Kind

LINES = ["Le café était déjà fermé à côté de l’église.", "A second, plainer one.", "Où êtes-vous allés cet été ?"]


@pytest.mark.parametrize(
    ("encoding", "separator"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r"), ("utf-8", "\n \n\n")],
)
def test_a_text_file_gives_the_same_examples_however_it_was_saved(tmp_path, encoding, separator):
    (file := tmp_path / "s.TXT").write_bytes((separator.join(LINES) + separator).encode(encoding))
    assert list(dataset.read(file).texts.values()) == LINES


def test_bytes_that_no_encoding_explains_are_refused_by_line(tmp_path):
    (file := tmp_path / "s.txt").write_bytes(b"fine\n" + "déjà\n".encode() * 20 + b"\x81\x8d\x98\xff\n")
    with pytest.raises(InputError, match=r"s\.txt:22 has bytes that are not text"):
        dataset.read(file)


def test_an_example_is_named_by_its_line(tmp_path):
    (file := tmp_path / "s.txt").write_text("one\n\nstill\u2028two\n")
    assert dataset.read(file).items == {"s.txt:1": "one", "s.txt:3": "still\u2028two"}


def test_a_folder_gives_its_images_at_any_depth_and_says_what_it_left_out(tmp_path):
    for name in ("cats/1.JPG", "dogs/1.png", "labels.csv", ".thumbnails/1.png", "cats/._1.JPG"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = dataset.read(tmp_path)
    assert (found.kind, list(found.items)) == (Kind.IMAGE, ["cats/1.JPG", "dogs/1.png"])
    assert [note.figures["count"] for note in found.notes] == [1]
    (tmp_path / "a.wav").touch()
    with pytest.raises(InputError, match="more than one of"):
        dataset.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("s.txt", b" \n\n", "no examples"),
        ("s.tsv", b"text\tlabel\n", "which part"),
        ("s.txt", b"x\n" * 100_001, "limit"),
    ],
    ids=["empty", "a table", "too many"],
)
def test_what_is_no_dataset_is_refused(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=said):
        dataset.read(tmp_path / name)


def test_a_link_to_a_folder_is_followed_once(tmp_path):
    for name in ("images/a.png", "elsewhere/b.png"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "images/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "images/loop").symlink_to(tmp_path / "images")
    assert list(dataset.read(tmp_path / "images").items) == ["a.png", "link/b.png"]
