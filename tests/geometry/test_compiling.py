"""numba's cache must not outlive a change to anything that a kernel holds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import hyperstrip

CALLEE = "\nfrom hyperstrip.support.compiling import inner\n@inner\ndef callee():\n    return {}\n"
CALLER = """
from hyperstrip.callee import callee
from hyperstrip.support.compiling import compiled
@compiled
def caller():
    return callee()
"""


def test_a_kernel_is_compiled_again_when_one_that_it_calls_changes(tmp_path):
    (package := tmp_path / "hyperstrip").mkdir()
    shutil.copytree(Path(hyperstrip.__file__).with_name("support"), package / "support")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    script = "from hyperstrip.caller import caller; print(caller(), len(caller.stats.cache_hits))"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    for value, hits in ((1, 0), (1, 1), (2, 0)):
        (package / "callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert result.stdout.split() == [b"%d" % value, b"%d" % hits]
        assert (b"compiling its kernels" in result.stderr) == (not hits)
