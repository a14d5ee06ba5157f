"""Loops whose step is one compiled function: in PyTorch, TensorFlow and JAX."""

import polars as pl
import pytest
import warm_python

import layerprof

ONE_THREAD = {"OMP_NUM_THREADS": "1", "COLUMNS": "400"}
TORCH = """
import sys, torch
torch.manual_seed(0)
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(16, 32), torch.nn.Linear(32, 1)
    def forward(self, x):
        return self.down(self.up(x))
model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def step(x):
    model(x).square().mean().backward()
    optimizer.step()
if sys.argv[1] == "step":
    step = torch.compile(step, backend="aot_eager", dynamic=False)
    for number in range(30):
        step(torch.ones(4 if number == 20 else 8, 16))
else:
    compiled = torch.compile(model)
    with torch.no_grad():
        for number in range(20):
            compiled(torch.ones(8, 16))
print(model.up.weight.sum().item())
"""
KERAS = """
import time, keras, numpy as np, tensorflow as tf
keras.utils.set_random_seed(0)
def batches():
    while True:
        time.sleep(0.05)
        yield np.ones((4, 8, 8, 1), "float32"), np.zeros((4, 2), "float32")
class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x
Double().get_config()
model = keras.Sequential([
    keras.Input((8, 8, 1)),
    keras.layers.Conv2D(3, 3, activation="relu", name="stem"),
    keras.layers.Flatten(),
    keras.layers.Dense(2, name="head"),
])
model.compile("sgd", "mse")
held_out = next(batches())
print(model.fit(batches(), steps_per_epoch=14, epochs=3, validation_data=held_out, verbose=0).history)
"""
FUNCTION = """
import tensorflow as tf
@tf.function
def project(x):
    return tf.matmul(x, tf.ones((8, 5)) * tf.reduce_sum(x), name="product")
for _ in range(20):
    project(tf.ones((4, 8)))
"""
RECURRENT = """
import keras, numpy as np
keras.utils.set_random_seed(0)
model = keras.Sequential([
    keras.Input((3, 8)),
    keras.layers.LSTM(5, name="memory"),
])
model.compile(keras.optimizers.RMSprop(name="mine"), "mse")
print(model.fit(np.ones((80, 3, 8)), np.zeros((80, 5)), batch_size=4, verbose=0).history)
"""
TWO_UPDATES = """
import tensorflow as tf
weight = tf.Variable(1.0)
def update():
    with tf.GradientTape() as tape:
        loss = weight * weight
    weight.assign_sub(0.01 * tape.gradient(loss, weight))
@tf.function
def critic():
    update()
@tf.function
def generator():
    update()
for _ in range(12):
    for _ in range(3):
        critic()
    generator()
"""
FLAX = """
import time, flax.linen as nn, jax, numpy as np
class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(32, name="up")(x)
        return nn.Dense(1, name="down")(nn.relu(x))
def loss(weights, x):
    return (Net().apply(weights, x) ** 2).mean()
step = jax.jit(lambda w, x: jax.tree.map(lambda a, b: a - 0.01 * b, w, jax.grad(loss)(w, x)), donate_argnums=0)
score = jax.jit(loss)
def load():
    time.sleep(0.02)
    return np.ones((8, 16), "float32")
def validate(weights):
    return [float(score(weights, load())) for _ in range(8)]
weights = Net().init(jax.random.key(0), load())
for number in range(1, 41):
    weights = step(weights, load())
    if number % 10 == 0:
        print(validate(weights)[0])
"""


def recorded(cli, code, *arguments):
    (cli.folder / "s.py").write_text(code)
    plain = warm_python.printed_by("s.py", *arguments, folder=cli.folder, environment=ONE_THREAD)
    assert cli("record", "--no-report", "s.py", *arguments, environment=ONE_THREAD).stdout == plain
    return layerprof.load(cli.folder / "s.lprof")


def products(profile, phase="forward", by="module"):
    rows = profile.table("layers").filter(pl.col("product_flops") > 0, phase=phase)
    return rows.select(by, "product_flops", "location").rows()


def test_a_compiled_training_step_has_its_phases_and_its_recompiles(cli):
    profile = recorded(cli, TORCH, "step")
    assert profile.table("layers")["phase"].unique(maintain_order=True).to_list() == [
        "forward",
        "backward",
        "optimizer",
    ]
    assert [flops for _, flops, _ in products(profile)] == [2 * 8 * 16 * 32, 2 * 8 * 32]
    assert profile.table("findings")["finding"][0] == "recompiles"
    assert profile.table("loop").filter(name="compiling")["calls"].item() == 1


def test_a_compiled_modules_kernels_have_module_paths_and_lines(cli):
    assert products(recorded(cli, TORCH, "module")) == [
        ("up", 2 * 8 * 16 * 32, "s.py:9"),
        ("down", 2 * 8 * 32, "s.py:9"),
    ]


def test_keras_fit_has_its_wait_for_data_its_validation_and_its_layers(cli):
    profile = recorded(cli, KERAS)
    assert [(name.split("/")[1], *rest) for name, *rest in products(profile, by="name")] == [
        ("stem", 2 * 4 * 36 * 9 * 3, "s.py:14"),
        ("head", 2 * 4 * 108 * 2, "s.py:16"),
    ]
    assert {line for _, _, line in products(profile, "backward")} == {"s.py:14", "s.py:16"}
    assert profile.table("summary")["data_us"].item() > 0
    assert profile.table("loop").filter(kind="calls")["name"].item().endswith("evaluate")


def test_a_recurrent_layers_loop_has_flops_and_its_line_and_any_optimizer_its_phase(cli):
    profile = recorded(cli, RECURRENT)
    rows, updates = (
        products(profile, by="name"),
        profile.table("layers").filter(pl.col("name").str.starts_with("mine/")),
    )
    assert set(updates["phase"]) == {"optimizer"}
    assert sum(flops for _, flops, _ in rows) == 3 * 2 * 4 * (8 + 5) * 4 * 5
    assert {(name.split("/")[1], line) for name, _, line in rows} == {("memory", "s.py:6")}


def test_a_second_training_function_is_no_activity_for_being_traced_late(cli):
    profile = recorded(cli, TWO_UPDATES)
    assert "calls" not in profile.table("loop")["kind"]
    assert any("3 × call of critic, 1 × call of generator" in note.text for note in profile._recording.manifest.notes)


def test_a_loop_over_a_tf_function(cli):
    profile = recorded(cli, FUNCTION)
    assert [row[1:] for row in products(profile)] == [(2 * 4 * 8 * 5, "s.py:5")]


def test_a_jitted_step_that_donates_has_its_layers_its_code_and_its_validation(cli):
    profile = recorded(cli, FLAX)
    assert products(profile) == [("Net.up", 2 * 8 * 16 * 32, "s.py:6"), ("Net.down", 2 * 8 * 32, "s.py:7")]
    assert profile.table("summary")["latency_us"].item() >= 20_000
    assert profile.table("ranges").filter(name="load")["host_us"].item() > 10_000
    assert profile.table("loop").filter(kind="calls")["name"].item() == "calls of loss in validate"
    assert not profile.table("layers")["name"].str.contains("layerprof").any()


WAITS_IN_EACH_STEP = """
import os, time
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, jax.numpy as jnp
step = jax.jit(lambda w: jax.value_and_grad(lambda w: jnp.tanh(w @ w).mean())(w))
def prepare():
    end = time.perf_counter() + 0.003
    while time.perf_counter() < end:
        pass
weights = jnp.ones((400, 400))
for _ in range(70):
    prepare()
    loss, weights = step(weights)
    float(loss)
"""


def test_code_that_follows_a_wait_for_jax_is_not_hidden_on_one_core(cli):
    assert recorded(cli, WAITS_IN_EACH_STEP).table("summary")["code_us"].item() > 0.95 * 3000


EAGER_UPDATE = """
import jax, jax.numpy as jnp
gradient = jax.jit(jax.grad(lambda w: jnp.tanh(w).sum()))
w = jnp.ones((1000, 1000))
for _ in range(20):
    g = gradient(w)
    for _ in range(5):
        w = w - jnp.sqrt(g)
    norm = jnp.linalg.norm(w.T @ w)
"""


def test_operations_outside_a_jitted_function_are_no_layers(cli):
    profile = recorded(cli, EAGER_UPDATE)
    assert set(profile.table("layers")["location"].drop_nulls()) == {"s.py:3"}
    assert profile.table("findings")["finding"][0] == "slow code"
    assert profile._recording.manifest.eager_us > profile.table("summary")["layer_sum_us"].item()


SEPARATE_UPDATE = """
import jax, jax.numpy as jnp, optax
def loss(w, x):
    return jnp.tanh(jnp.tanh(x @ w["a"] + w["b"]) @ w["c"]).mean()
gradient = jax.jit(jax.value_and_grad(loss))
optimizer = optax.adam(1e-3)
@jax.jit
def update(w, state, g):
    change, state = optimizer.update(g, state)
    return optax.apply_updates(w, change), state
@jax.jit
def with_metric(w, x):
    return w, jnp.abs(x @ w["a"]).max(0)
w = {"a": jnp.ones((16, 32)), "b": jnp.ones(32), "c": jnp.ones((32, 4))}
state, x = optimizer.init(w), jnp.ones((8, 16))
for _ in range(20):
    _, g = gradient(w, x)
    w, state = update(w, state, g)
    w, _ = with_metric(w, x)
"""


def test_an_update_that_is_jitted_apart_is_the_optimizer_and_a_metric_is_not(cli):
    layers = recorded(cli, SEPARATE_UPDATE).table("layers")
    assert set(layers.filter(pl.col("location").is_in(["s.py:9", "s.py:10"]))["phase"]) == {"optimizer"}
    assert set(layers.filter(location="s.py:13")["phase"]) == {"forward"}
    assert set(layers.filter(location="s.py:4")["phase"]) == {"forward", "backward"}


TIED = """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mid, self.head = nn.Embedding(200, 32), nn.Linear(32, 32, False), nn.Linear(32, 200, False)
        self.head.weight = self.words.weight
    def forward(self, ids):
        x = self.words(ids)
        y = self.mid(x)
        x = x + y
        return self.head(x).tanh().sum()
model = torch.compile(Net())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(12):
    for _ in range(2):
        (model(torch.arange(16)) / 2).backward()
    optimizer.step()
"""


def test_compiled_work_that_joins_several_layers_goes_to_the_one_that_causes_it(cli):
    layers = recorded(cli, TIED).table("layers")
    rows = layers.filter(pl.col("product_flops") > 0)
    assert "addmm" in " ".join(rows["type"])
    flops = rows.group_by("module", "location").agg(pl.sum("product_flops")).rows()
    assert set(flops) == {("mid", "s.py:11", 6 * 2 * 16 * 32 * 32), ("head", "s.py:13", 6 * 2 * 16 * 32 * 200)}
    assert set(layers.filter(module="words")["location"]) == {"s.py:10"}
    # Adding up the gradients of the two calls is no part of the division that came before the compiled code.
    assert layers.filter(type="aten::div")["flops"].sum() < 100
    assert layers.filter(pl.col("type").str.contains("AccumulateGrad")).height


SHARED_FUNCTION = """
import sys, jax, jax.numpy as jnp, numpy as np
@jax.jit
def apply(w, x):
    return jax.value_and_grad(lambda w: sum(jnp.tanh(x @ each).mean() for each in w))(w)
update = jax.jit(lambda w, g: [a - b for a, b in zip(w, g)])
w = [jnp.ones((16, 16)) for _ in range(6)]
for epoch in range(6):
    for _ in range(20):
        _, g = apply(w, np.ones((8, 16)))
        w = update(w, g)
    for _ in range(int(sys.argv[1])):
        float(apply(w, np.ones((64, 16)))[0])
"""


@pytest.mark.parametrize("batches", [1, 5])
def test_validation_with_the_function_that_trains_is_no_step(cli, batches):
    profile = recorded(cli, SHARED_FUNCTION, str(batches))
    calls = dict(profile.table("loop").select("name", "calls").rows())
    assert calls["training steps"] >= 80
    assert calls["calls of apply"] == batches * round(calls["training steps"] / 20)
    assert {flops for _, flops, _ in products(profile)} == {2 * 8 * 16 * 16}


ACCUMULATES = """
import tensorflow as tf
w = tf.Variable(tf.ones((16, 4)))
@tf.function
def gradient(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.tanh(tf.matmul(x, w, name="project")))
    return tape.gradient(loss, w)
@tf.function
def update(x, g):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.tanh(tf.matmul(x, w, name="project")))
    w.assign_sub(g + tape.gradient(loss, w))
for _ in range(30):
    for _ in range(3):
        g = gradient(tf.ones((8, 16)))
    update(tf.ones((2, 16)), g)
"""


def test_a_tensorflow_node_is_summed_over_the_calls_of_its_function(cli):
    assert [flops for _, flops, _ in products(recorded(cli, ACCUMULATES))] == [3 * 2 * 8 * 16 * 4, 2 * 2 * 16 * 4]


JAX_ACCUMULATES = """
import jax, jax.numpy as jnp, optax
gradient = jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).mean()))
average = jax.jit(lambda mean, w: 0.9 * mean + 0.1 * w)
@jax.jit
def update(w, gradients):
    return optax.apply_updates(w, -sum(gradients))
mean = w = jnp.ones((16, 4))
for _ in range(30):
    w = update(w, [gradient(w, jnp.ones((8, 16))) for _ in range(3)])
    mean = average(mean, w)
"""


def test_a_jax_step_that_accumulates_ends_at_its_update(cli):
    profile = recorded(cli, JAX_ACCUMULATES)
    assert [flops for _, flops, _ in products(profile)] == [3 * 2 * 8 * 16 * 4]
    assert not profile.table("loop").filter(kind="calls").height
    assert "8x16" in str(profile._recording.manifest.inputs)


SAME_NODE_NAMES = """\
import tensorflow as tf
x = tf.ones((64, 64))
first = tf.function(lambda x: x @ x)
second = tf.function(lambda x: x @ x)
for _ in range(40):
    second(first(x))
"""


def test_nodes_of_one_name_in_two_functions_have_their_own_lines(cli):
    layers = recorded(cli, SAME_NODE_NAMES).table("layers").filter(flops=2 * 64**3)
    assert sorted(each.rpartition(":")[2] for each in layers["location"]) == ["3", "4"]
