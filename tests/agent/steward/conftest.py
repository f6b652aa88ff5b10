import pytest
from typer.testing import CliRunner

from ipev.cli.agent import app


@pytest.fixture
def agent(carried):
    def command(*arguments):
        folder = ["--folder", str(carried.site.folder.path)]
        return CliRunner().invoke(app, [*arguments, *folder], catch_exceptions=False).output

    return command
