import csv
import gzip
import io
import re

import polars.testing
import pytest
from hypothesis import given
from hypothesis import strategies as st
from places import ROOT

import layerprof
from layerprof._model.columns import XSP_LAYERS, XSP_TYPES

ROWS = [
    [1, "net/conv", "Conv2D", "[[1 8 8 32]]", 1264.667, 8192, 9216, 575874560, "cpu", 1024, 0, 0, 0],
    [2, "net/relu", "Relu", "[[1 8 8 32]]", 61.333, 8192, 0, 575874560, "cpu", 0, 0, 0, 0],
    [3, "net/dépth", "DepthwiseConv2dNative", "[[1 8 8 32]]", 575, 8192, 0, 0, "cpu", 0, 0, 0, 0],
    [4, "=cmd()", "Split", "[[2] []]", 8, 8, 8, 0, "cpu", 0, 0, 0, 0],
]


def written(rows=ROWS, header=XSP_LAYERS, separator=",", number=str):
    text = io.StringIO()
    cells = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in rows]
    csv.writer(text, delimiter=separator).writerows([header, *cells])
    return text.getvalue()


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "plain": written().encode(),
    "bom": written().encode("utf-8-sig"),
    "utf-16 with tabs": written(separator="\t").encode("utf-16"),
    "windows-1252": written().encode("cp1252"),
    "decimal commas": written(separator=";", number=lambda number: str(number).replace(".", ",")).encode(),
    "thousands points": written(separator=";", number=german).encode(),
    "thousands commas": written(number="{:,}".format).encode(),
    "title and blank rows": ("sep=,\nMy run\n,,,\n" + written().replace("\r\n", "\n,,,,\n\n")).encode(),
    "reordered": written([row[::-1] for row in ROWS[::-1]], XSP_LAYERS[::-1]).encode(),
    "capitals": written(header=[name.upper().replace("(US)", "(µs)") for name in XSP_LAYERS]).encode(),
    "markdown": written(separator="|").replace("|", " | ").encode(),
    "gzip": gzip.compress(written().encode()),
}


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        (tmp_path / "table").write_bytes(content.encode() if isinstance(content, str) else content)
        return layerprof.load(tmp_path / "table")

    return from_content


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_table(load, form):
    profile = load(FORMS[form])
    assert profile.table("xsp-layers").rows() == list(map(tuple, ROWS))
    assert profile.warnings == []


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Größe/faltung", "cp1252"),
        ("capa/señal", "cp1252"),
        ("entrée – tête", "cp1252"),
        ("свёртка/слой", "cp1251"),
        ("слой", "cp1251"),
        ("vgg_19/conv1/Свертка_1", "cp1251"),
        ("блок/вход", "cp1251"),
        ("卷积", "utf-8"),
        ("卷积", "utf-16-le"),
        ("слой", "utf-16-be"),
        ("dépth", "utf-32"),
    ],
)
def test_names_survive_their_encoding_and_a_guess_is_named(load, name, encoding):
    profile = load(written([[1, name, *ROWS[0][2:]]]).encode(encoding))
    assert profile.table()["name"].to_list() == [name]
    assert any(encoding in note.text for note in profile._recording.manifest.notes) == encoding.startswith("cp")


def test_in_place_layers_are_told_from_new_allocations_where_the_page_allows(load):
    profile = load(written())
    assert profile.table()["allocated_bytes"].to_list() == [8192, 0, None, 8]
    assert profile.table("summary").select("latency_us", "framework_us").row(0) == (None, None)


@pytest.mark.parametrize("left_out", XSP_LAYERS[1:])
def test_an_absent_column_is_null(load, left_out):
    place = XSP_LAYERS.index(left_out)
    profile = load(
        written([row[:place] + row[place + 1 :] for row in ROWS], XSP_LAYERS[:place] + XSP_LAYERS[place + 1 :])
    )
    assert profile.table("xsp-layers").rows() == [(*row[:place], None, *row[place + 1 :]) for row in ROWS]
    assert profile.table("types").height and profile.table("summary").height


def test_percentages_are_computed_and_halves_round_away_from_zero(load):
    rows = [["b", 1, 99, 1, 99, 0, 99], ["_c", 3, 99, 0, 99, 0, 99], ["A", 796, 99, 799, 99, 10, 99]]
    assert load(written(rows, XSP_TYPES)).table("xsp-types").rows() == [
        ("_c", 3, 0.38, 0, 0, 0, 0),
        ("A", 796, 99.5, 799, 99.88, 10, 100),
        ("b", 1, 0.13, 1, 0.13, 0, 0),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (written().replace("61.333", "fast"), "line 3: cannot read layer_duration"),
        (written().replace("61.333", "-61"), "line 3"),
        (written().replace("[[2] []]", "[[2"), "line 5: cannot read layer_shape"),
        (written().replace(",Relu,", ","), "line 3: the row has 12 cells"),
        ("layer_name\tlayer_duration (us)\na\t1,234\n", "line 2: .* decimal or a thousands"),
        (written([]), "no rows"),
    ],
)
def test_a_bad_row_is_named_by_line(load, content, message):
    with pytest.raises(layerprof.InputError, match=message):
        load(content)


def test_a_page_with_fewer_rows_than_it_says_gets_a_warning(load):
    assert "64 entries but holds 4" in load(written() + "Showing 1 to 64 of 64 entries\n").warnings[0]


@pytest.mark.parametrize("table", ["xsp-layers", "xsp-types"])
def test_our_own_csv_reads_back_the_same(cli, load, table):
    load(written())
    for source in (ROOT / "tests/frozen/v1-onnxruntime.lprof", "table"):
        first = cli("show", source, "--table", table, "--format", "csv").stdout
        (cli.folder / "ours.csv").write_text(first)
        assert cli("show", "ours.csv", "--table", table, "--format", "csv").stdout == first
        assert not re.search(r"(^|,)=", first)


@given(st.lists(st.integers(0, 10**10), min_size=1, max_size=6), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_a_number_is_read_right_or_refused(tmp_path_factory, nanoseconds, separator, grouped, comma):
    def number(value):
        text = f"{value / 1000:{',' if grouped else ''}.3f}"
        return text.translate(str.maketrans(",.", ".,")) if comma else text

    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    path.write_text(written([["a", each] for each in nanoseconds], XSP_LAYERS[1:5:3], separator, number))
    try:
        read = layerprof.load(path).table()["duration_us"]
    except layerprof.InputError as error:
        assert "decimal or a thousands" in str(error) and max(nanoseconds) < 10**6
    else:
        assert (read * 1000).round().to_list() == nanoseconds


@pytest.mark.parametrize(
    ("page", "rows", "total", "largest"),
    [
        ("tf-gpu-vgg19", 64, 28102.333, ("Conv2D", 19, 26404.00, 93.96)),
        ("tf-cpu-mobilenet-v1", 86, 16540.336, ("_FusedConv2D", 15, 8346.67, 50.46)),
        ("tf-gpu-inception-v2-batch128", 215, 67802.669, ("Conv2D", 70, 42516.00, 62.71)),
        ("mxnet-ssd512", 488, 12769938.666, ("Convolution", 35, 12452726.67, 97.52)),
    ],
)
def test_published_layer_pages(shared, page, rows, total, largest):
    path = shared / f"xsp-pages/{page}-layers.txt"
    profile = layerprof.load(path)
    assert profile.table("summary")["layer_sum_us"].item() == pytest.approx(total, abs=1e-4)
    types = profile.table("xsp-types").sort("duration (us)").select("type", "occurrences", *XSP_TYPES[3:5])
    assert types.row(-1) == largest
    assert profile.table("xsp-layers")["layer_shape"].to_list() == re.findall(r"\[.*\]", path.read_text())
    assert (profile.table().height, profile.warnings) == (rows, [])


def test_the_published_detector_page_is_recomputed_exactly(shared, load):
    lines = (shared / "xsp-pages/tf-cpu-detector-types.txt").read_text().splitlines()
    published = polars.read_csv("\n".join(line for line in lines if "\t" in line).encode(), separator="\t")
    without_percentages = published.drop(XSP_TYPES[2::2]).write_csv()
    assert published.height == 61
    polars.testing.assert_frame_equal(load(without_percentages).table("xsp-types"), published, check_exact=True)


def test_totals_may_have_no_occurrences_or_no_type(load):
    table = load("type,occurrences,duration (us)\n-,-,-\nAdd,0,0\n,3,5\n").table("xsp-types")
    assert table.select("type", "occurrences").rows() == [(None, 3), ("Add", 0)]


def test_layers_with_no_names_can_be_compared(cli):
    (cli.folder / "a.csv").write_text("layer_type,layer_duration (us)\nAdd,1\nMul,2\n")
    assert cli("diff", "a.csv", "a.csv", "--format", "markdown").stdout.count("| order") == 2
    assert [row["a_us"] for row in cli.rows("diff", "a.csv", "a.csv")] == [1, 2]
