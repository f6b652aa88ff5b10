import shlex
from pathlib import Path

from ipev.cli.agent import DEFAULT_FOLDER, same_folder


def test_a_printed_command_names_the_folder_only_where_it_must(monkeypatch):
    monkeypatch.delenv("IPEV_AGENT_FOLDER", raising=False)
    assert same_folder(DEFAULT_FOLDER) == ""
    assert shlex.split(same_folder(Path("St Mary's; $HOME"))) == ["--folder", "St Mary's; $HOME"]
    monkeypatch.setenv("IPEV_AGENT_FOLDER", "north")
    assert same_folder(Path("north")) == ""
    assert shlex.split(same_folder(DEFAULT_FOLDER)) == ["--folder", str(DEFAULT_FOLDER)]
