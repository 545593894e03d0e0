import signal
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from a2of_stream.packets import Frame
from a2of_stream.pipeline.outbox import Outbox


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_ctrl_c_between_two_sinks_waits_until_both_have_the_frame(mode):
    written, frame = [], Frame(np.zeros((2, 2), np.uint8), 7)
    writes = lambda _: signal.raise_signal(signal.SIGINT), written.append
    sinks = [SimpleNamespace(write=write, takes_both_streams=False) for write in writes]
    outbox = Outbox(sinks, mode, SimpleNamespace(totals=Counter()), int, pytest.fail)
    outbox.put(frame)
    with pytest.raises(KeyboardInterrupt):
        outbox.send_predicted(frame) if mode == "predict" else outbox.deliver()
    assert [frame.t_us for frame in written] == [7]
