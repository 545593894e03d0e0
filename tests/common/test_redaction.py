import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.common.redaction import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open rtsp://admin:hunter2@cam:554/1: refused", "cannot open rtsp://admin:***@cam:554/1: refused"),
        ("rtsp://me@work:p@ss/w#rd 1@cam/1", "rtsp://me@work:***@cam/1"),
        ("rtsp://:hunter2@cam and http://b:c@d", "rtsp://:***@cam and http://b:***@d"),
        ("http://cam/video?user=me&password=hunter2&size=2", "http://cam/video?user=me&password=***&size=2"),
        ("'http://cam/video?access_token=abc'", "'http://cam/video?access_token=***'"),
        ("rtmp://server/live/abc-123: refused", "rtmp://server/live/***: refused"),
    ],
)
def test_secrets_are_hidden(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("text", ["tcp://127.0.0.1:5555", "rtsp://me@cam/1", "ipc://@name", "/dev/video0", "a: b@c"])
def test_other_text_is_kept(text):
    assert redact(text) == text


@given(st.text(st.characters(exclude_characters="\n"), min_size=1).filter(lambda text: "://" not in text))
def test_any_password_is_hidden(password):
    assert redact(f"rtsp://admin:{password}@cam/1") == "rtsp://admin:***@cam/1"
