"""Programs from outside Python that some tests drive."""

import os
import shutil

import pytest


def program(*names):
    """The first of these on PATH. With none the test skips, or fails where tools are required."""
    for name in names:
        if found := shutil.which(name):
            return found
    give_up = pytest.fail if os.environ.get("STREAM_TOPK_REQUIRE_TOOLS") == "1" else pytest.skip
    return give_up(f"{names[0]} is not on PATH")
