"""The manual agrees with the code. `make test-manual` runs its commands."""

import re
import subprocess

import pytest
import typer

from app.api.loading import known_plugins
from app.cli import cli
from app.settings import Settings
from tasks.terraform.settings import TerraformSettings
from tests.manual.pages import DOCS, WALKTHROUGHS, Block, blocks, fences
from tests.manual.reader import Terminal
from tests.unit.test_surface import metrics

ROOT = DOCS.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


def rows(page):
    """The cells of each table row that starts with a name in code."""
    lines = (DOCS / "reference" / page).read_text().splitlines()
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in lines if row[:3] == "| `"]


def in_code(cell):
    return re.findall(r"`([^`]+)`", cell)


def test_the_reference_has_exactly_the_settings_with_their_defaults():
    groups = (Settings, *(plugin.settings for plugin in known_plugins()))
    fields = {name.upper(): field for g in groups for name, field in g.model_fields.items()}
    said = {name: row[1] for row in rows("settings.md") for name in in_code(row[0])}
    assert said.keys() == fields.keys()
    for name, field in fields.items():
        default = said[name].strip("`").removesuffix(" (off)")
        if field.is_required():
            assert default == "required", name
        elif field.default in ("", None):
            assert not re.fullmatch(r"`[^`]*`|\d+", said[name]), name
        elif name.lower() in TerraformSettings.model_fields:
            parsed = TerraformSettings.model_validate({name.lower(): default})
            assert getattr(parsed, name.lower()) == field.default, name
        else:
            assert default == str(field.default).lower(), name


def test_the_reference_has_exactly_the_metrics_with_their_labels():
    real = {name: labels for _, name, *labels in map(str.split, metrics())}
    tables = [row for row in rows("metrics.md") if len(row) == 3]
    said = {name: in_code(row[1]) for row in tables for name in in_code(row[0])}
    assert said.keys() == real.keys()
    # The watcher's gauges get their labels only during a scrape.
    assert [name for name, labels in real.items() if labels and labels != said[name]] == []


def test_the_reference_has_exactly_the_commands_with_their_arguments_and_flags():
    real = {}
    for name, command in typer.main.get_command(cli).commands.items():
        words = [word for parameter in command.params for word in parameter.opts]
        usage = " ".join([name, *(word.upper() for word in words if word[0] != "-")])
        real[usage] = {word for word in words if word[0] == "-"}
    assert {row[0].strip("`"): set(in_code(row[1])) for row in rows("commands.md")} == real


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([^)#]*)\)", (DOCS / "README.md").read_text())
    assert {*listed, "README.md"} == {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")}


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_each_block_is_run_by_a_test_or_needs_aws_or_docker(page):
    tests = "".join(path.read_text() for path in ROOT.glob("tests/manual/test_*.py"))
    assert f'Reader("{page}"' in tests
    text = (DOCS / page).read_text()
    for block in blocks(text):
        programs = {"AWS": r"\b(aws|eksctl) [a-z]", "Docker": r"\bdocker [a-z]"}
        assert block.needs == {n for n, p in programs.items() if re.search(p, block.commands)}
        if block.needs:
            assert not re.search(r"^(kubectl|helm|reconfleet) ", block.commands, re.MULTILINE)
            subprocess.run(["bash", "-n"], input=block.commands, text=True, check=True)
    examples = [path.read_text() for path in ROOT.glob("examples/*/*.py")]
    assert all(body in examples for language, body in fences(text) if language == "python")


@pytest.mark.parametrize(
    "text",
    [
        "```bash\nls\n```\n",
        "1. Run:\n   ```sh\n   ls\n   ```\n",
        "```sh\n# Needs AWS.\naws s3 ls\n```\n```text\nbucket\n```\n",
    ],
)
def test_a_block_that_nothing_would_run_or_check_is_refused(text):
    with pytest.raises(AssertionError):
        blocks(text)


def test_a_failed_command_and_a_wrong_output_are_noticed(tmp_path):
    (tmp_path / "checkout").mkdir()
    with Terminal(tmp_path / "checkout") as terminal:
        terminal.run("kept=yes")
        assert terminal.run("echo $kept") == "yes\n"
        with pytest.raises(AssertionError, match="These failed"):
            terminal.run("false | cat\ntrue")
    block = Block("", expected="a  ...\nb\n")
    assert [block.missing_from(said) for said in ("a 1\nx\nb", "b\na 1")] == [None, "b"]
