"""Trains four square layers with JAX's default settings, which put the step into a graph whose nodes they update."""

import jax
import jax.numpy as jnp
import numpy

SIDE, STEPS = 2048, 20
random = numpy.random.default_rng(0)
inputs, *weights = (jnp.asarray(random.standard_normal((SIDE, SIDE), "float32") * 0.02) for _ in range(5))


def loss_of(weights, x):
    for weight in weights:
        x = jnp.tanh((x.astype("bfloat16") @ weight.astype("bfloat16")).astype("float32"))
    return (x**2).sum()


@jax.jit
def train_step(weights, x):
    loss, gradients = jax.value_and_grad(loss_of)(weights, x)
    return [weight - 0.001 * gradient for weight, gradient in zip(weights, gradients, strict=True)], loss


losses = []
for _ in range(STEPS):
    weights, loss = train_step(weights, inputs)
    losses.append(float(loss))
print(STEPS, "steps", "lowered" if losses[-1] < losses[0] else "did not lower", "the loss")
