import pytest

from xconform.conformance.cli import main


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    # These tests start many workers, and each would compile the suite again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a subcommand in this process and an empty folder. Returns its status and its text."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as exit:
            status = exit.code
        out, err = capsys.readouterr()
        return status, out + err

    return call
