import jax
import pytest

from plrjax import SequenceReplay, UniformReplay, runs
from plrjax.saving import checkpoints, snapshots
from plrjax.saving.descriptions import describe


def test_a_checkpoint_with_the_old_default_stride_says_which_stride_to_pass(tmp_path):
    replay = SequenceReplay(UniformReplay(4, num_streams=1), 16)
    old = replay.replace(stride=40)
    like, state = (jax.jit(x.init)({"done": False}) for x in (replay, old))
    snapshot = snapshots.take(state)._replace(version=2)
    checkpoints.write(tmp_path, checkpoints.Checkpoint(1, describe(old), snapshot, {}))
    with pytest.raises(runs.ConfigError, match="give SequenceReplay stride=40"):
        runs.restore(tmp_path, replay, like)
    with pytest.warns(UserWarning, match="from an earlier release"):
        restored = runs.restore(tmp_path, old, state)
    with pytest.raises(ValueError, match="another length, burn_in or stride"):
        replay.cut(restored)  # Which is why restore refuses.
