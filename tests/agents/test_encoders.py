import jax
import numpy as np
import pytest

from plrjax.agents import MazeEncoder
from plrjax.envs.maze import MazeObservation
from tests.helpers import KEY

pytestmark = pytest.mark.device


@pytest.mark.usefixtures("exact_products")
def test_the_convolution_is_one():
    cells = np.random.default_rng(0).integers(3, size=(7, 5, 5), dtype=np.uint8)
    observation, encoder = MazeObservation(cells, np.arange(7) % 4), MazeEncoder("conv")
    params = jax.tree.map(lambda x: x + 0.1, encoder.init(KEY, observation))
    kernel, bias = params["params"]["kernel"], params["params"]["bias"]
    image = np.stack([cells == 1, cells == 2], axis=-1)
    patches = np.lib.stride_tricks.sliding_window_view(image, (3, 3), axis=(1, 2))
    expected = np.maximum(np.einsum("nyxcij,ijcf->nyxf", patches, kernel) + bias, 0)
    features = encoder.apply(params, observation)
    assert features.shape == (7, 3 * 3 * 16 + 5)
    np.testing.assert_allclose(features[:, :-5], expected.reshape(7, -1), atol=1e-5)


def test_normalised_cells_are_refused_as_they_would_all_look_like_floor():
    with pytest.raises(TypeError, match="turn normalize_observations off"):
        MazeEncoder().init(KEY, MazeObservation(np.full((1, 5, 5), 0.9), np.zeros(1)))
