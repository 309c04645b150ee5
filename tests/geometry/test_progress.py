import io
import sys
import time

import pytest

from hyperstrip.support import progress
from hyperstrip.support.compiling import compiled


class Terminal(io.StringIO):
    def isatty(self):
        return True


def wait_for(text):
    for _ in range(1000):
        if text in sys.stderr.getvalue():
            return
        time.sleep(0.02)
    pytest.fail(f"{text!r} never appeared")


def test_without_a_terminal_there_are_plain_lines_and_few(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    assert list(progress.bar(True, iterable=range(3), leave=True)) == [0, 1, 2]
    assert sys.stderr.getvalue() == ""
    monkeypatch.setattr(progress, "_SECONDS_A_LINE", 0.01)
    with progress.busy("reading", True):
        wait_for("reading: 00:0")
    assert sys.stderr.getvalue().endswith("\n") and not {"\r", "\x1b"} & {*sys.stderr.getvalue()}


def test_a_terminal_says_compiling_for_as_long_as_that_lasts(monkeypatch):
    def kernel():
        return 1

    def compile_slowly(*arguments):
        wait_for("compiling: 00:02")
        return compile_now(*arguments)

    kernel.__module__ = "hyperstrip.example"
    kernel = compiled(kernel)
    compile_now = kernel._compiler.compile
    monkeypatch.setattr(kernel._cache, "load_overload", lambda *_: None)
    monkeypatch.setattr(kernel._cache, "save_overload", lambda *_: None)
    monkeypatch.setattr(kernel._compiler, "compile", compile_slowly)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.busy("reading the model", True):
        assert kernel() == 1
        assert "reading" not in sys.stderr.getvalue()
        wait_for("reading the model")
