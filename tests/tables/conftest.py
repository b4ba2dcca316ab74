import logging

import pytest


@pytest.fixture
def file(tmp_path):
    """Write text or bytes, and give the path."""

    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def said(monkeypatch):
    """The messages so far, as one text."""
    messages, log = [], logging.getLogger("fedsocial")
    for level in ("info", "warning"):
        monkeypatch.setattr(log, level, lambda text, *parts: messages.append(text % parts))
    return lambda: "\n".join(messages)
