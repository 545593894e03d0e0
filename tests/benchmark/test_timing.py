from a2of_stream.benchmark.timing import measure


def test_the_row_holds_the_rate_and_the_offset_that_was_found():
    (row,) = measure(seconds=1, cases=((90, 120, 500_000),))
    assert 0.3 < row["million events/s"] < 0.7 and row["cores to time frames"] > 0
    assert abs(row["offset error ms"]) < 3.3
