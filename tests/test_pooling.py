import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgepest.runtime.pooling import pool_classes, pool_grades

CLEAN, DOUBTFUL, COLONY = [0.9, 0.09, 0.009, 0.001], [0.3, 0.6, 0.09, 0.01], [0.0005, 0.01, 0.1, 0.8895]


@given(weights=st.lists(st.floats(0.001, 1), min_size=2, max_size=6), copies=st.integers(1, 200))
def test_like_tiles_give_their_own_answer_however_many(weights, copies):
    tile = np.array(weights) / sum(weights)
    for pooled in (pool_grades, lambda t: pool_classes(t, 0), lambda t: pool_classes(t, None)):
        assert pooled(np.tile(tile, (copies, 1))) == pytest.approx(tile)


@pytest.mark.parametrize("tiles", [4, 24, 130])
def test_one_colony_decides_the_frame(tiles):
    frame = np.array([COLONY] + [CLEAN] * (tiles - 1))
    assert pool_grades(frame).argmax() == pool_classes(frame, 0).argmax() == 3


def test_more_tiles_do_not_raise_more_false_alarms():
    rng, kinds = np.random.default_rng(0), np.array([CLEAN, DOUBTFUL])
    alarms = [
        np.mean([pool_grades(kinds[(rng.random(tiles) < 0.15).astype(int)]).argmax() > 0 for _ in range(400)])
        for tiles in (1, 6, 24, 130)
    ]
    assert alarms[0] > 0.1 and max(alarms[1:]) <= alarms[0] and alarms[-1] == 0


def test_certain_tiles_give_finite_probabilities():
    pooled = pool_grades(np.eye(4)[[0, 0, 3]])
    assert pooled.argmax() == 3 and pooled.sum() == pytest.approx(1) and (pooled >= 0).all()
