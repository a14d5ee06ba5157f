"""Earlier names of options and values still work, and are not shown."""

from layerprof._cli.model_options import parsed_settings
from layerprof._measure.options import checked


def test_prompt_length_is_hidden_and_means_sequence_length(cli):
    assert "prompt-length" not in cli("run", "--help").stdout
    assert "--sequence-length must be a whole number" in cli.refused("run", "demo", "--prompt-length", 0)
    assert parsed_settings(["prompt-length=7"]) == {"sequence_length": 7}


def test_half_is_float16():
    assert checked({"dtype": "half"}).settings() == {"dtype": "float16"}
