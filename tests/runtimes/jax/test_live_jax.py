"""Functions and Flax modules on the real JAX, in this process. How XLA fuses them varies with the CPU."""

import functools

import numpy as np
import polars as pl
import pytest
from google.protobuf import wrappers_pb2

import layerprof
from layerprof._runtimes.shared.xla import hlo

jax = pytest.importorskip("jax")
pytest.importorskip("flax")

import jax.numpy as jnp  # noqa: E402
import jax_factories as models  # noqa: E402

FIRST, SECOND = 2 * 8 * 32 * 64, 2 * 8 * 64 * 16
CELL = 2 * 16 * 128 * 128


def run(function, inputs=None, **options):
    return layerprof.profile(function, inputs, runs=3, warmup=1, **options)


def summary(profile):
    return profile.table("summary").row(0, named=True)


def products(profile, **where):
    layers = profile.table()
    return (layers.filter(**where) if where else layers)["product_flops"].sum()


def said(profile):
    return " ".join(note.text for note in profile._recording.manifest.notes)


def sources(profile):
    return set(profile.table()["sources"].explode())


@pytest.fixture(scope="module")
def mlp():
    return run(*models.mlp())


def test_layers_have_scopes_shapes_and_flops(mlp):
    assert (products(mlp, module="first"), products(mlp, module="second")) == (FIRST, SECOND)
    last = mlp.table().filter(module="second", category="matmul").row(0, named=True)
    assert (last["output_shapes"], last["dtype"]) == ([[8, 16]], "float32") and last["duration_us"] > 0
    assert {"first/dot_general", "first/tanh", "second/dot_general"} <= sources(mlp)
    assert mlp.table()["flops"].sum() == FIRST + SECOND + 8 * 64


def test_compiling_and_the_plain_function_are_timed_apart(mlp):
    found = summary(mlp)
    assert (found["runtime"], found["batch_size"]) == ("jax", 8)
    assert found["compile_us"] > 0 and found["native_latency_us"] > 0
    assert "compiled with jax.jit" in said(mlp)


def test_what_it_cannot_give_is_null(mlp):
    assert summary(mlp)["peak_memory_bytes"] is None
    assert mlp.table()["allocated_bytes"].count() == 0


@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_a_flax_models_products_are_the_closed_form(name):
    profile = run(*getattr(models, name)(2))
    assert products(profile) == getattr(models, f"{name}_products")(2)
    assert any(each and each.endswith("head/dot_general") for each in sources(profile))
    assert profile.table().filter(pl.col("product_flops") > 0)["module"].null_count() == 0


def test_a_training_step_has_phases_and_its_donated_arguments_survive():
    step, arguments = models.training()
    profile = run(step, arguments)
    assert products(profile, phase="forward") == FIRST + SECOND
    # The input needs no gradient.
    assert products(profile, phase="backward") == FIRST + 2 * SECOND
    assert set(profile.table().filter(module="optimizer")["phase"]) == {"optimizer"}
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(arguments))


def test_each_gradient_of_a_convolution_costs_what_its_forward_pass_does():
    block, x = models.ConvBlock(8), jnp.ones((2, 16, 16, 4))
    gradients = jax.grad(lambda *arguments: (block.apply(*arguments) ** 2).sum(), argnums=(0, 1))
    profile = run(jax.jit(gradients), (block.init(models.KEY, x), x))
    assert products(profile) == 3 * (2 * 2 * 7 * 7 * 9 * 8 * (4 + 8))


@pytest.mark.parametrize(("factory", "turns"), [(models.scan, 12), (models.loop, 7)])
def test_a_loops_body_counts_once_for_each_turn(factory, turns):
    profile = run(*factory())
    assert products(profile) == products(profile, module="cell") == turns * CELL


def test_a_loop_that_is_one_kernel_has_unknown_flops():
    def tiny(state):
        return jax.lax.fori_loop(0, 50, lambda _, state: jnp.tanh(state) * 2, state)

    layers = run(tiny, jnp.ones(4)).table()
    assert layers.filter(pl.col("type") != "copy")["flops"].to_list() == [None]


def test_only_the_branch_that_ran_counts():
    def choose(weight, state, on):
        return jax.lax.cond(on, lambda: models.cell(weight, state), lambda: state + 1)

    arrays = jnp.eye(128), jnp.ones((16, 128))
    assert [products(run(choose, (*arrays, jnp.array(on)))) for on in (True, False)] == [CELL, 0]


@pytest.mark.parametrize("seed", range(4))
def test_random_convolutions_have_the_closed_form(seed):
    random = np.random.default_rng(seed)
    groups, stride, dilation, size, batch = map(int, random.integers(1, 4, 5))
    ins, outs = 4 * groups, 6 * groups
    convolve = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding="VALID",
        rhs_dilation=(dilation, dilation),
        feature_group_count=groups,
    )
    arrays = jnp.ones((batch, ins, 17, 13)), jnp.ones((outs, ins // groups, size, size))
    assert products(run(convolve, arrays)) == 2 * convolve(*arrays).size * size**2 * ins // groups


def test_bfloat16_has_the_same_products():
    function, arguments = models.mlp()
    profile = run(function, jax.tree.map(lambda array: array.astype(jnp.bfloat16), arguments))
    assert products(profile) == FIRST + SECOND and "bfloat16" in set(profile.table()["dtype"])
    ran = set(profile.table("roofline").filter(pl.col("type").str.starts_with("dot"))["precision"])
    assert ("ran its matmuls and convolutions in float32" in said(profile)) == (ran == {"float32"})
    assert not any("lower precision" in str(row) for row in profile.table("findings").rows())


def test_only_pooling_is_pooling_though_xla_divides_sums_into_windows():
    sums = run(lambda x: (jnp.cumsum(x, 1), x.sum(1)), jnp.ones((8, 256)))
    assert "pooling" not in set(sums.table()["category"])
    pooled = run(lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2), (1, 2), "VALID"), jnp.ones((8, 256)))
    assert pooled.table().select("category", "flops").rows() == [("pooling", 8 * 256)]


def test_arguments_may_be_pytrees_keywords_and_plain_values():
    def function(weights, *, batch, squash):
        result = models.two_layers(weights, batch["x"][0])
        return {"y": jnp.tanh(result) if squash else result}

    _, (weights, x) = models.mlp()
    profile = run(function, {"weights": weights, "batch": {"x": [np.asarray(x)]}, "squash": True})
    assert products(profile) == FIRST + SECOND and "ran as it is" not in said(profile)


def test_work_on_the_arrays_in_a_closure_is_not_folded_away():
    _, (weights, x) = models.mlp()
    assert products(run(lambda: models.two_layers(weights, x) + jnp.ones(16))) == FIRST + SECOND


def test_a_function_that_keeps_state_is_not_traced():
    _, (weights, x) = models.mlp()
    kept, forward = {"total": jnp.zeros((8, 16))}, jax.jit(models.two_layers)

    def step(x):
        kept["total"] += forward(weights, x)
        return kept["total"]

    profile = run(step, x)
    assert "keeps arrays" in said(profile) and products(profile) == FIRST + SECOND
    assert np.isfinite(kept["total"]).all()


def test_a_function_that_cannot_be_jitted_runs_as_it_is():
    def branching(weights, x):
        return models.two_layers(weights, x) if x.max() > 0 else x

    profile = run(branching, models.mlp()[1])
    assert "TracerBoolConversionError" in said(profile) and products(profile) == FIRST + SECOND


def test_a_function_that_compiles_in_every_step_has_all_its_flops():
    profile = run(lambda x: float(jax.jit(lambda y: y @ y.T)(x).sum()), jnp.ones((8, 32)))
    assert products(profile) == pytest.approx(2 * 8 * 8 * 32)
    assert "recompiles" in set(profile.table("findings")["finding"])


def test_a_function_from_pmap_or_compiled_ahead_is_run_as_it_is():
    x = jnp.ones((1, 32, 32))
    for function in (jax.pmap(lambda x: x @ x), jax.jit(lambda x: x @ x).lower(x).compile()):
        profile = run(function, x)
        assert products(profile) == 2 * 32**3 and "jax.jit" not in said(profile)


def test_a_step_waits_for_its_result():
    """Work that ran after its step had ended would be missing."""
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 10, lambda _, x: jnp.tanh(x @ x), x))
    assert products(run(slow, jnp.ones((256, 256)))) == 10 * 2 * 256**3


def test_nnx_modules_have_paths_and_are_left_as_they_were():
    model, x = models.net()
    call = type(model).__call__
    profile = run(model, x)
    assert {"Net/blocks/0/dot_general", "Net/head/dot_general"} <= sources(profile)
    assert products(profile) == 2 * 8 * 64 * (2 * 64 + 10)
    assert not model.norm.mean[...].any() and type(model).__call__ is call


def test_an_nnx_training_step_leaves_the_optimizer_as_it_was():
    step, (model, optimizer, x) = models.net_training()
    assert set(run(step, (model, optimizer, x)).table()["phase"]) == {"forward", "backward", "optimizer"}
    assert optimizer.step[...] == 0


def test_an_imported_trace_has_the_layers_of_a_run(tmp_path):
    function, arguments = models.transformer()
    live = run(function, arguments)
    with jax.profiler.trace(tmp_path):
        for _ in range(3):
            jax.block_until_ready(function(*arguments))
    imported = layerprof.load(next(tmp_path.rglob("*.xplane.pb")))
    columns = "name", "type", "module", "sources", "output_shapes", "flops"
    ours, theirs = (each.table().select(columns).sort("name").rows() for each in (live, imported))
    assert ours == theirs


def test_bad_input_is_refused(tmp_path):
    function, (weights, x) = models.mlp()
    with pytest.raises(layerprof.InputError, match="do not fit the function"):
        run(function, (weights, x, x))
    with pytest.raises(layerprof.InputError, match="must return what it computes"):
        run(jax.jit(lambda x: None), x)
    with jax.profiler.trace(tmp_path), pytest.raises(layerprof.InputError, match="Stop any other trace"):
        run(function, (weights, x))
    x.delete()
    with pytest.raises(layerprof.InputError, match="has been deleted"):
        run(function, (weights, x))


@pytest.mark.parametrize(("precision", "is_exact"), [(None, False), ("high", False), ("highest", True)])
def test_the_hlo_says_whether_a_product_may_be_rounded_to_tf32(precision, is_exact):
    x = jnp.ones((4, 4))
    lowered = jax.jit(lambda x: jnp.dot(x, x, precision=precision)).lower(x)
    module = lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()
    # An HloProto has the module as its first field.
    instructions = hlo.from_proto(wrappers_pb2.BytesValue(value=module).SerializeToString()).values()
    assert [each.arithmetic.is_exact for each in instructions if each.opcode == "dot"] == [is_exact]
