import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl.storage.checkpoints import Checkpoints, Replay
from jaxrl.storage.tensors import DamagedFile, read_tensors, write_tensors


def test_no_flipped_bit_or_cut_gives_other_content(tmp_path):
    path, arrays = tmp_path / "file", {"a": np.float32([[1, 2]]), "b": np.int32(3)}
    write_tensors(path, arrays, {"step": 5})
    good = path.read_bytes()
    variants = [good[:length] for length in range(len(good))]
    variants += [
        good[:i] + bytes([good[i] ^ 1 << bit]) + good[i + 1 :]
        for i in range(len(good))
        for bit in range(8)
    ]
    for content in variants:
        path.write_bytes(content)
        with pytest.raises(DamagedFile):
            read_tensors(path)


@given(
    gaps=st.lists(st.integers(1, 30), min_size=1, max_size=6),
    capacity=st.integers(1, 40),
    rows_per_segment=st.integers(4, 20),
)
def test_saves_write_each_row_once_and_keep_what_the_buffer_holds(gaps, capacity, rows_per_segment):
    written = []

    def read(start, stop):
        assert step - capacity <= start < stop <= min(step, start + rows_per_segment)
        written.extend(range(start, stop))
        return {"number": np.arange(start, stop)}

    with tempfile.TemporaryDirectory() as name:
        checkpoint, replay = None, Replay(read, capacity, rows_per_segment)
        for step in np.cumsum(gaps).tolist():
            checkpoints, previous = Checkpoints(Path(name)), checkpoint
            checkpoint = checkpoints.save(step, {}, replay, previous)
            newest_two = [x for x in (checkpoint, previous) if x]
            assert list(checkpoints.paths()) == [x.path for x in newest_two]
            for saved in newest_two:
                rows = np.concatenate([x["number"] for _, x in checkpoints.replay_rows(saved)])
                assert rows[-capacity:].tolist() == list(range(saved.step))[-capacity:]
            needed = {segment for x in newest_two for segment in x.segments}
            assert len(list(Path(name).glob("replay/*"))) == len(needed)
    assert len(written) == len(set(written))
