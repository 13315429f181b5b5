"""Random arrays for draws, at a tenth of the cost of ``jax.random`` on CPU.

On CPU, threefry is a loop over whole arrays, and takes longer than the draw or the step that it
serves. So threefry only splits the keys here, and a hash of a key and a counter makes the numbers.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from plrjax._core.platforms import short_scan
from plrjax._core.types import Key


def mix(x: jax.Array) -> jax.Array:
    """Hashes uint32 words one to one, so that every input bit affects every output bit."""
    for odd in (0x9E3779B1, 0x85EBCA6B):
        x = (x ^ (x >> 16)) * jnp.uint32(odd)
    return x ^ (x >> 16)


def uniform(key: Key, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> jax.Array:
    """Draws uniform floats in [0, 1)."""
    if dtype != jnp.float32:
        return jax.random.uniform(key, shape, dtype)
    return (_words(key, shape)[0] >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def below(key: Key, shape: tuple[int, ...], bound: ArrayLike) -> jax.Array:
    """Draws uniform integers in [0, bound), and gives 0 where the bound is 0."""
    bound = jnp.maximum(bound, 1).astype(jnp.uint32)
    # The lowest 2**32 % bound words would favour small results, and get three more tries.
    word, *spares = _words(key, shape, num_streams=4)
    for spare in spares:
        word = jnp.where(word < -bound % bound, spare, word)
    return (word % bound).astype(jnp.int32)


def normal(key: Key, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> jax.Array:
    """Draws standard normal floats. In float32, none is beyond 5.4."""
    if dtype != jnp.float32:
        return jax.random.normal(key, shape, dtype)
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform(key, shape) - (1 - 2.0**-24))


def waits(key: Key, shape: tuple[int, ...]) -> jax.Array:
    """Draws exponential floats. ``argmax(rates / waits)`` is a draw in proportion to the rates."""
    return -jnp.log(jnp.maximum(uniform(key, shape), 2.0**-25))


def gumbel(key: Key, shape: tuple[int, ...]) -> jax.Array:
    """Draws Gumbel floats. ``argmax(logits + gumbel)`` is a draw from the logits' softmax."""
    return -jnp.log(waits(key, shape))


def beta(key: Key, a: jax.Array, b: jax.Array) -> jax.Array:
    """Draws from Beta(a, b), for vectors of parameters from 1 up, as a ratio of gammas.

    Each gamma comes from Marsaglia and Tsang's rejection method, which accepts at least 19 tries in
    20. A typical value stands in if all of three tries fail.
    """

    def gamma(key: Key, shape: jax.Array) -> jax.Array:
        def attempt(found: jax.Array, keys: Key) -> tuple[jax.Array, None]:
            x, u = normal(keys[0], d.shape), uniform(keys[1], d.shape)
            v = (1 + x * jax.lax.rsqrt(9 * d)) ** 3
            return jnp.where(jnp.log(u) < x * x / 2 + d * (1 - v + jnp.log(v)), d * v, found), None

        d = shape - 1 / 3
        return short_scan(attempt, d, jax.random.split(key, (3, 2)))[0]

    first, second = jax.vmap(gamma)(jax.random.split(key), jnp.stack([a, b]))
    return first / (first + second)


def _words(key: Key, shape: tuple[int, ...], num_streams: int = 1) -> jax.Array:
    """Returns [num_streams, *shape] random words. More rows leave the first rows the same."""
    data = jax.random.key_data(key)
    if data.ndim != 1:
        raise ValueError(f"key must be a single key, got a batch of shape {data.shape[:-1]}")
    # Keys made by hand, such as those of seeds 0 and 1, differ in a few bits only.
    start, salt = jnp.uint32(0x243F6A88), jnp.uint32(0xB7E15162)
    for word in jnp.unstack(data):
        start, salt = mix(salt ^ word), start
        salt += start
    streams = jnp.arange(num_streams, dtype=jnp.uint32)[:, None] << 30
    counter = streams + jnp.arange(math.prod(shape), dtype=jnp.uint32)[None]
    return mix(mix(counter.reshape(num_streams, *shape) + start) ^ mix(salt))
