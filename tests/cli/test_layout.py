"""Help and tables, as a terminal of 80 columns shows them."""

import shlex

import pytest
import traces
import typer

from layerprof._cli import app
from layerprof._cli.help import EXAMPLES, GROUPS

COMMANDS = typer.main.get_command(app).commands
#: They still work, and the help does not teach them.
OLD_NAMES = {"--prompt-length"}


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_and_has_every_flag_and_an_example_that_parses(cli, name):
    text, command = cli(name, "--help").stdout, COMMANDS[name]
    assert max(map(len, text.splitlines())) <= 80
    flags = [flag for each in command.params for flag in each.opts if flag[0] == "-"]
    assert [flag for flag in flags if flag not in text] == [flag for flag in flags if flag in OLD_NAMES]
    for example in EXAMPLES[name]:
        assert f"layerprof {name} {example}" in text
        command.make_context(name, shlex.split(example))


def test_every_grouped_flag_exists():
    known = {flag for command in COMMANDS.values() for each in command.params for flag in each.opts}
    assert {flag for flags in GROUPS.values() for flag in flags} <= known


@pytest.mark.parametrize(
    "name", ["a.very.deep." * 9 + "last_7", "fused (one + another) " * 6 + "last_7", "層" * 70 + "last_7"]
)
@pytest.mark.parametrize("table", ["layers", "operators", "modules"])
def test_a_long_name_keeps_its_end(cli, name, table):
    path = traces.write(cli.folder / "t.json", [traces.event("cpu_op", name, 0, 10)])
    lines = cli("show", path, "--table", table).stdout.splitlines()
    assert max(map(len, lines)) <= 80 and any("last_7" in line for line in lines)


def test_a_first_look_ends_with_the_findings(cli):
    path = traces.write(cli.folder / "t.json", [traces.event("cpu_op", "aten::mm", 0, 10)])
    assert "where the time is" in cli("show", path).stdout
    assert "Findings" not in cli("show", path, "--table", "layers").stdout
