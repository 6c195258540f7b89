"""The commands in the docs run, their configs are valid and their links resolve."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from monitor import cli
from monitor.config.load import parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(*languages):
    """Return the content of every fenced block in one of `languages`, over all pages."""
    fence = rf"```(?:{'|'.join(languages)})\n(.*?)```"
    return [block for page in PAGES for block in re.findall(fence, page.read_text(), re.S)]


CONFIGS = find_code_blocks("toml")
COMMANDS = sorted(
    {
        line.split("&&")[0].split("#")[0].strip()
        for block in find_code_blocks("sh", "console")
        for line in re.findall(r"^(?:\$ )?(monitor .*)", block, re.M)
    }
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A directory with simulated files, their config and the database of their replay."""
    directory = tmp_path_factory.mktemp("docs") / "project"
    options = ["--format", "csv", "--challenger", "--per-day", "1500"]
    assert cli.main(["simulate", "--output", str(directory), *options]) == 0
    (directory / "today.csv").write_text("id,label\nunseen,1\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert cli.main(["replay", "predictions.csv", "labels.csv"]) == 0
    return directory


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_in_the_docs_runs(command, project, tmp_path, monkeypatch, capsys):
    arguments = shlex.split(command)[1:]
    if arguments == ["check"] or {"run", "--serve", "--kafka"} & set(arguments):
        # These need a broker or never exit, and have their own tests.
        cli.build_parser(arguments[0]).parse_args(arguments)
        return
    if arguments[0] != "init":
        shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    assert cli.main(arguments) == 0, capsys.readouterr().err


def test_the_docs_contain_commands_and_configs():
    assert len(COMMANDS) > 5 and len(CONFIGS) > 5  # pytest skips a test that has no parameters


@pytest.mark.parametrize("text", CONFIGS, ids=range(len(CONFIGS)))
def test_a_config_in_the_docs_loads_with_the_models_that_it_declares(text):
    expected_names = list(tomllib.loads(text).get("models") or ["default"])
    assert list(parse_config(text).models) == expected_names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_point_to_existing_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
