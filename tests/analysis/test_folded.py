import numpy as np
from synthetic import measured


def test_repeated_blocks_fold_and_an_odd_one_stands_out(cli):
    names = ["embed", *(f"layers.{block}.{part}" for block in range(32) for part in ("attn", "mlp"))]
    measured(np.where(np.array(names) == "layers.17.mlp", 900, 100), names=names).save(cli.folder / "a")
    rows = [
        (row["name"], row["blocks"], row["duration_us"], row["odd_block"]) for row in cli.rows("show", "a", "--fold")
    ]
    assert rows == [
        ("embed", 1, 100, None),
        ("layers.{0-31}.attn", 32, 3200, None),
        ("layers.{0-31}.mlp", 32, 4000, "layers.17.mlp"),
    ]
    assert "layers.17.mlp" in cli("show", "a", "--fold").stderr
