"""Export a session as a pytest test that runs its command against its recording."""

import re
from pathlib import Path

from ...recordings import formats
from ...recordings.calls import Recorded
from ...recordings.errors import UsageError

_TEST = '''\
"""A recorded run. It fails if the agent makes a call that was not recorded, or skips a recorded write."""

import subprocess
import sys
from pathlib import Path

RECORDING = Path(__file__).with_name({file!r})
OPTIONS = {options!r}
COMMAND = {command!r}


def test_{name}(tmp_path):
    assert COMMAND, "This session was not recorded around a command. Fill in COMMAND."
    replay = ["replay", RECORDING, "--strict", "--store", tmp_path / "test.db", *OPTIONS]
    assert subprocess.run([sys.executable, "-m", "elsewise", *replay, "--", *COMMAND]).returncode == {exit_status}
'''


def as_test(sessions: list[Recorded], output: Path | None) -> dict[Path, bytes]:
    """Return the files to write: the test, and its recording beside it."""
    if len(sessions) != 1 or output is None or output.suffix != ".py":
        raise UsageError(
            "--format pytest takes one session, and an --output whose name ends in .py, such as test_refund.py."
        )
    session = sessions[0][0]
    recording = output.with_suffix(".json")
    name = re.sub(r"\W", "_", session.name, flags=re.ASCII)
    options = ["--mcp-config", session.doors["mcp_config"]] if "mcp_config" in session.doors else []
    test = _TEST.format(
        options=options,
        command=session.command or [],
        file=recording.name,
        name=name,
        exit_status=session.exit_status or 0,
    )
    return {output: test.encode(), recording: formats.export(sessions, "text")}
