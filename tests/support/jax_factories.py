"""JAX models whose products can be counted by hand."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import nnx

KEY = jax.random.key(0)


class ConvBlock(nn.Module):
    channels: int

    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(self.channels, (3, 3), strides=2, padding="VALID", name="down")(x))
        return nn.relu(x + nn.Conv(self.channels, (3, 3), name="conv")(x))


class CNN(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.max_pool(nn.Conv(16, (3, 3), name="stem")(images), (2, 2), (2, 2))
        for number, channels in enumerate((32, 64)):
            x = ConvBlock(channels, name=f"block{number}")(x)
        return nn.Dense(10, name="head")(x.mean((1, 2)))


def cnn(batch_size=1):
    images = jax.random.normal(KEY, (batch_size, 64, 64, 3))
    return CNN().apply, (CNN().init(KEY, images), images)


def cnn_products(batch):
    convolutions = [(64, 3, 16), (15, 16, 32), (15, 32, 32), (7, 32, 64), (7, 64, 64)]
    return 2 * batch * (sum(side**2 * 9 * ins * outs for side, ins, outs in convolutions) + 64 * 10)


TOKENS, WIDTH, BLOCKS, WORDS = 64, 128, 2, 500


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = x + nn.MultiHeadDotProductAttention(4, name="attention")(nn.LayerNorm()(x))
        return x + nn.Dense(WIDTH, name="down")(nn.gelu(nn.Dense(4 * WIDTH, name="up")(nn.LayerNorm()(x))))


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, ids):
        x = nn.Embed(WORDS, WIDTH)(ids)
        for number in range(BLOCKS):
            x = Block(name=f"block{number}")(x)
        return nn.Dense(WORDS, name="head")(x)


def transformer(batch_size=1):
    ids = jax.random.randint(KEY, (batch_size, TOKENS), 0, WORDS)
    return jax.jit(Transformer().apply), (Transformer().init(KEY, ids), ids)


def transformer_products(batch):
    return 2 * batch * TOKENS * WIDTH * (BLOCKS * (12 * WIDTH + 2 * TOKENS) + WORDS)


def two_layers(weights, x):
    with jax.named_scope("first"):
        x = jnp.tanh(x @ weights["first"])
    with jax.named_scope("second"):
        return x @ weights["second"]


def mlp(batch_size=8, scale=1.0):
    weights = {"first": scale * jax.random.normal(KEY, (32, 64)) / 8, "second": jax.random.normal(KEY, (64, 16))}
    return two_layers, (weights, jax.random.normal(KEY, (batch_size, 32)))


def training(batch_size=8):
    """It donates the weights and the optimizer's state."""
    optimizer, (_, (weights, x)) = optax.adam(1e-3), mlp(batch_size)

    def step(weights, state, x):
        loss, gradients = jax.value_and_grad(lambda weights: (two_layers(weights, x) ** 2).mean())(weights)
        with jax.named_scope("optimizer"):
            updates, state = optimizer.update(gradients, state)
            return optax.apply_updates(weights, updates), state, loss

    return jax.jit(step, donate_argnums=(0, 1)), (weights, optimizer.init(weights), x)


def cell(weight, state):
    with jax.named_scope("cell"):
        return jnp.tanh(state @ weight)


def scan(size=128, length=12):
    def run(weight, state):
        return jax.lax.scan(lambda state, _: (cell(weight, state),) * 2, state, length=length)

    return run, (jnp.eye(size), jnp.ones((16, size)))


def loop():
    """How often it goes round is an input."""

    def run(weight, state, turns):
        body = lambda carried: (carried[0] + 1, cell(weight, carried[1]))  # noqa: E731
        return jax.lax.while_loop(lambda carried: carried[0] < turns, body, (0, state))

    return run, (jnp.eye(128), jnp.ones((16, 128)), jnp.int32(7))


def attention():
    query = jax.random.normal(KEY, (2, 128, 4, 32))
    return lambda q, k, v: jax.nn.dot_product_attention(q, k, v, is_causal=True), (query, query + 1, query + 2)


class Net(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.blocks = nnx.List([nnx.Linear(64, 64, rngs=rngs) for _ in range(2)])
        self.norm = nnx.BatchNorm(64, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(64, 10, rngs=rngs)

    def __call__(self, x):
        for block in self.blocks:
            x = nnx.relu(block(x))
        return self.head(self.dropout(self.norm(x)))


def net(batch_size=8):
    return Net(), jnp.ones((batch_size, 64))


def net_training():
    @nnx.jit
    def step(model, optimizer, x):
        loss, gradients = nnx.value_and_grad(lambda model: (model(x) ** 2).mean())(model)
        optimizer.update(model, gradients)
        return loss

    model, x = net()
    return step, (model, nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param), x)
