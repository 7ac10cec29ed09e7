"""The fast convolution against flax's own, the encoders, and random shifts."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl.errors import UserError
from jaxrl.networks import Net, convolutions
from jaxrl.networks.augmentation import random_shift
from jaxrl.networks.encoders import ConvEncoder, TreeEncoder
from jaxrl.networks.pieces import mean_in_pieces
from jaxrl.networks.precision import bfloat16_matmuls

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("size", "strides", "padding", "patch_bytes"),
    [((3, 3), (2, 2), "SAME", 2**23), ((4, 2), (3, 1), "SAME", 6000), ((3, 3), (1, 2), "VALID", 1)],
)
def test_values_and_gradients_are_flaxs_for_two_runs_whole_or_in_pieces(
    size, strides, padding, patch_bytes, monkeypatch
):
    monkeypatch.setattr(convolutions, "_PATCH_BYTES", patch_bytes)
    rng = np.random.default_rng(0)
    images, kernel, bias = (
        np.float32(rng.normal(size=(2, *x))) for x in ((6, 8, 7, 3), (*size, 3, 5), (5,))
    )

    def results(layer):
        def apply(kernel, bias, images):
            return layer.apply({"params": {"kernel": kernel, "bias": bias}}, images)

        def both(*inputs):
            return apply(*inputs), *jax.grad(lambda *x: jnp.sin(apply(*x)).sum(), (0, 1, 2))(
                *inputs
            )

        with jax.default_matmul_precision("highest"):
            return jax.jit(jax.vmap(both))(kernel, bias, images)

    ours = results(convolutions.conv(5, size, strides, padding))
    for value, expected in zip(ours, results(nn.Conv(5, size, strides, padding)), strict=True):
        np.testing.assert_allclose(value, expected, atol=2e-4)


def test_a_cpu_computes_no_gradient_by_a_convolution_and_a_gpu_does():
    layer, images = convolutions.conv(2), jnp.zeros((1, 4, 4, 1))
    params = jax.eval_shape(layer.init, KEY, images)
    traced = jax.jit(jax.grad(lambda x: layer.apply(x, images).sum())).trace(params)
    for platform in ("cpu", "cuda"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.convolution" in program) == (platform == "cuda")


def shapes_of(module, observations):
    outputs, variables = jax.eval_shape(module.init_with_output, KEY, observations)
    return outputs.shape, jax.tree.map(jnp.shape, variables["params"])


@pytest.mark.parametrize("leading", [(), (2,), (2, 3)])
def test_kernels_and_strides_may_differ_by_layer_and_by_axis(leading):
    encoder = TreeEncoder.create(
        {"channels": (4, 5), "kernel_size": ((3, 5), 2), "strides": ((2, 1),)}
    )
    shape, params = shapes_of(encoder, np.zeros((*leading, 12, 7, 3), np.uint8))
    assert shape == (*leading, 3 * 7 * 5)
    assert [x["kernel"] for x in params["image"].values()] == [(3, 5, 3, 4), (2, 2, 4, 5)]


def test_each_image_of_a_tree_has_its_own_weights_and_other_parts_are_appended():
    image = np.zeros((2, 4, 4, 1), np.uint8)
    observations = {"arm": np.zeros((2, 3, 2), np.float32), "eyes": (image, image), "a/b": image}
    shape, params = shapes_of(TreeEncoder(ConvEncoder((2,))), observations)
    assert shape == (2, 3 * 8 + 6)
    assert list(params) == ["a_b", "eyes.0", "eyes.1"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"strides": (2, 2)}, r"strides is \(2, 2\), but channels gives 4 layers"),
        ({"padding": "VALID"}, "shrink an image of 8×8 to nothing"),
        ({"kernel_size": 0}, "1 or more"),
        ({"channels": ()}, "one number or more"),
        ({"stride": 1}, "strides"),
        ("cnn", "conv"),
    ],
)
def test_mistakes_in_an_encoder_are_named(choice, message):
    with pytest.raises(UserError, match=message):
        shapes_of(TreeEncoder.create(choice), np.zeros((8, 8, 1), np.uint8))


def test_an_encoder_with_constants_keeps_them_in_a_large_batch():
    class Offset(nn.Module):
        @nn.compact
        def __call__(self, x):
            offset = self.variable("constants", "offset", lambda: np.float32(3)).value
            return self.param("gain", nn.initializers.ones, ()) * x + offset

    rows = np.arange(8, dtype=np.float32)
    net = Net.create(Offset(), optax.sgd(1), KEY, rows)
    assert mean_in_pieces(lambda _, net, x: net(x).mean(), None, net, rows, at_most=4) == 6.5


def test_bfloat16_leaves_a_cpus_convolutions_in_float32():
    encoder, images = ConvEncoder((2,)), np.arange(32, dtype=np.uint8).reshape(2, 4, 4, 1)
    params = {
        "conv_0": {
            "kernel": np.full((3, 3, 1, 2), 0.1, np.float32),
            "bias": np.zeros(2, np.float32),
        }
    }

    def gradient():
        return jax.jit(jax.grad(lambda x: encoder.apply({"params": x}, images).sum()))(params)[
            "conv_0"
        ]["kernel"]

    with bfloat16_matmuls():
        hinted = gradient()
    np.testing.assert_allclose(
        hinted, gradient(), rtol=1e-5 if jax.default_backend() == "cpu" else 0.02
    )


@pytest.mark.parametrize(("offsets", "count"), [(None, 5), (4, 4)])
def test_a_shift_is_a_crop_of_the_padded_image_at_every_offset(offsets, count):
    rng = np.random.default_rng(0)
    images, joints = (
        rng.integers(256, size=(2, 200, 6, 5, 2), dtype=np.uint8),
        rng.random((2, 200, 3)),
    )
    tree = {"front": images, "side": images, "joints": np.float32(joints)}
    shifted = jax.device_get(jax.jit(lambda x: random_shift(KEY, x, 2, offsets))(tree))
    np.testing.assert_array_equal(shifted["joints"], tree["joints"])
    padded = np.pad(images, ((0, 0), (0, 0), (2, 2), (2, 2), (0, 0)), mode="edge")
    corners = {}
    for name in ("front", "side"):
        assert shifted[name].dtype == np.uint8
        crops = [padded[:, :, i : i + 6, j : j + 5] for i, j in np.ndindex(count, count)]
        matches = np.array([(x == shifted[name]).all((2, 3, 4)) for x in crops])
        assert (matches.sum(0) == 1).all()
        corners[name] = matches.argmax(0)
        assert len(np.unique(corners[name])) == count**2
    assert (corners["front"] == corners["side"]).mean() < 0.2
    assert (corners["front"][0] == corners["front"][1]).mean() < 0.2
