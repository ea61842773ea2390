import json

import pytest

from tsf.cli import main


@pytest.fixture
def run(capsys):
    """Runs a command, and gives what it printed, parsed if that is JSON, or else its complaint."""

    def run(*arguments, status=0):
        try:
            assert main(list(map(str, arguments))) == status
        except SystemExit as refusal:
            assert refusal.code == status
        out, err = capsys.readouterr()
        return json.loads(out) if out and "--json" in arguments else out + err

    return run
