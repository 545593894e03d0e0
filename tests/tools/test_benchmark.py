from tools.benchmark import reading, recording, timing


def test_every_event_that_a_real_producer_sends_is_read_back_from_the_file():
    (row,) = recording.measure(seconds=0.2, rates=(30_000_000,))  # short enough for the rings to hold on any machine
    assert (row["events lost"], row["frames lost"]) == (0, 0) and row["MB/s"] > 150


def test_the_row_holds_the_rate_and_the_offset_that_was_found():
    (row,) = timing.measure(seconds=1, cases=((90, 120, 500_000),))
    assert 0.3 < row["million events/s"] < 0.7 and row["cores to time frames"] > 0
    assert abs(row["offset error ms"]) < 3.3


def test_it_reads_every_format():
    rows = reading.measure(20_000)
    assert len(rows) == len(reading.FORMATS)
    assert all(row["million events/s"] > 0 for row in rows)
