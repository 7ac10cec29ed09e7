"""The rows that each sampler draws are part of the format: stored runs go on with them.

The expected values are those of the first release, for update 3 of seed 7.
"""

import numpy as np

from jaxrl.buffers.samplers import Available, ByTask, Draw, Pooled, Prioritized, Uniform
from jaxrl.streams import Stream, stream_key


def drawn(sampler, memory=None, **available):
    return sampler.draw(memory, stream_key(7, Stream.REPLAY, 3), 6, Available(**available), 3)


def test_uniform():
    expected = [36, 423, 273, 564, 671, 614]
    assert drawn(Uniform(), buffer=900).buffer.tolist() == expected
    assert drawn(Uniform(), dataset=900).dataset.tolist() == expected


def test_pooled():
    draw = drawn(Pooled(), buffer=900, dataset=500)
    assert draw.from_dataset.tolist() == [False, True] * 3
    rows = np.where(draw.from_dataset, draw.dataset, draw.buffer)
    assert rows.tolist() == [36, 223, 873, 364, 671, 414]


def test_by_task():
    draw = drawn(ByTask(), dataset=np.array([100, 300, 200]))
    assert draw.dataset.tolist() == [[36, 23], [373, 364], [571, 414]]


def test_prioritized():
    sampler = Prioritized(1.0, importance_exponent=0.0, importance_updates=6, largest_capacity=1000)
    memory = sampler.feedback(sampler.init(1000), Draw(np.arange(900)), 1 + np.arange(900.0))
    draw = drawn(sampler, memory, buffer=900)
    assert draw.buffer.tolist() == [61, 863, 782, 686, 484, 84]
    np.testing.assert_allclose(draw.weights, [1, 0.26788, 0.28139, 0.30041, 0.35754, 0.85406], 1e-4)
