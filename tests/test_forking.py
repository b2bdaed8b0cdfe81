"""Without forks every test still passes, and the suite takes half as long again."""

import os
import sys
from pathlib import Path

import pytest
from support import finish, launch


@pytest.mark.skipif(sys.platform != "linux" or os.environ.get("STABLETRAIN_TEST_FORKS") == "0", reason="needs forks")
def test_commands_are_still_forked_after_one_has_run_in_this_process(cli, finished):
    finished("run")
    process = launch("export", "run", "--to", "exported")
    started_as = Path(f"/proc/{process.pid}/cmdline").read_text()
    finish(process)
    assert "forking.py" in started_as
