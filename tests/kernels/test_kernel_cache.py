import shutil
import subprocess
import sys
from pathlib import Path

import stream_topk

KERNEL = """
from stream_topk.kernels.jit import kernel
from stream_topk.batch.batch import NO_LABEL

@kernel
def constant():
    return NO_LABEL

print(constant(), len(constant.stats.cache_hits))
"""


def test_an_upgrade_of_another_file_discards_a_cached_kernel(tmp_path):
    def run():
        command = [sys.executable, "-B", "example.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    package, skipped = Path(stream_topk.__file__).parent, shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, tmp_path / "stream_topk", ignore=skipped)
    (tmp_path / "example.py").write_text(KERNEL)
    assert [run(), run()] == [["-100", "0"], ["-100", "1"]]
    batch = tmp_path / "stream_topk" / "batch" / "batch.py"
    batch.write_text(batch.read_text().replace("NO_LABEL = -100", "NO_LABEL = -200"))
    assert run() == ["-200", "0"]
