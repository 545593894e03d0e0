"""Keeps the passwords in URLs out of logs, status messages and recordings."""

import re

# A typed password may hold "@", "/", "#" or a space, so it runs to the last "@" before the next URL or line.
_USER_AND_PASSWORD = re.compile(r"(://[^\s:/]*:)(?:(?!://).)*@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&;_/](?:\w{0,16}(?:pass(?:word|wd|phrase)?|pwd|token|secret|key|auth)|loginpas)=)[^\s&;'\"]+"
)
_RTMP_STREAM_KEY = re.compile(r"(?i)(rtmp\w{0,2}://[^\s/]+/[^\s/]+/)[^\s'\"]*[^\s'\":,.]")


def redact(text: str) -> str:
    """`text` with *** for each URL's password, secret parameters and RTMP stream key."""
    text = _USER_AND_PASSWORD.sub(r"\1***@", text)
    return _RTMP_STREAM_KEY.sub(r"\1***", _SECRET_PARAMETER.sub(r"\1***", text))
