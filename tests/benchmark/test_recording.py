from a2of_stream.benchmark.recording import measure


def test_every_event_that_a_real_producer_sends_is_read_back_from_the_file():
    (row,) = measure(seconds=0.2, rates=(30_000_000,))  # short enough for the rings to hold on any machine
    assert (row["events lost"], row["frames lost"]) == (0, 0) and row["MB/s"] > 150
