"""The manual's examples. A block marked `sh` or `python` is run, and one marked `sh no-run` is only read.

test_examples.py runs those that are marked `tiny`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer.main
from manual import PAGES, blocks, commands, tokens

from pixrinse.app.cli.main import cli
from pixrinse.workers.runtime.settings import VARIABLES

from services import CAT, COFFEE, ROOT, program

ADDRESS = "localhost:8000"
# These would change the machine, call something other than the test's service, or not end in time.
UNFIT_TO_RUN = re.compile(
    rf"^\s*(make|pip|docker|kubectl|sudo|git|hf) |pixrinse (serve|gateway|worker|train|reproduce|evaluate)\b"
    rf"|://(?!{ADDRESS})|localhost(?!:8000)",
    re.MULTILINE,
)


def parse(command, words):
    """As the command line would, but paths need not exist, and nothing is run."""
    if words and hasattr(command, "commands") and not words[0].startswith("-"):
        return parse(command.commands[words[0]], words[1:])
    try:
        with suppress(typer.Exit):
            command.make_context(command.name, list(words))
    except typer.BadParameter as error:
        if not (absent := re.search(r"(\w+) '(.*)' does not exist", str(error))) or absent[2] not in words:
            raise
        parse(
            command, [word if word != absent[2] else __file__ if absent[1].lower() == "file" else "." for word in words]
        )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh", "python")])
def test_the_examples_run(page, embedded, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models/samples", tmp_path / "models/samples")
    for name, content in {"tabby/cat.jpg": CAT, "espresso/coffee.jpg": COFFEE}.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        (tmp_path / "photos" / name).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("PIXRINSE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIXRINSE_HOME", str(embedded.settings["home"]))
    monkeypatch.setenv("PIXRINSE_ADMIN_TOKEN", embedded.settings["admin_token"])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    namespace = {}
    for kind, code in blocks(page, "sh", "python"):
        if UNFIT_TO_RUN.search(code):
            pytest.fail(f"Mark this block `{kind} no-run`:\n{code}")
        code = code.replace(ADDRESS, f"127.0.0.1:{embedded.http.base_url.port}")
        if kind == "python":
            exec(compile(code, page, "exec"), namespace)
        else:
            strict = f'curl() {{ {program("curl")} --fail-with-body "$@"; }}\n'
            subprocess.run(["bash", "-euo", "pipefail", "-c", strict + code], check=True, timeout=300)


@pytest.mark.parametrize("page", PAGES)
def test_every_block_is_well_formed_and_names_real_commands(page):
    for kind, code in blocks(page):
        language, *marks = kind.split() or [""]
        assert language not in ("bash", "shell", "console", "py") and marks in ([], ["no-run"], ["tiny"]), code
        if language == "json":
            json.loads(code)
        elif language == "python":
            compile(code, page, "exec")
        elif language == "sh":
            subprocess.run(["bash", "-n", "-c", code], check=True)
            for _, (name, *words) in commands(code):
                if Path(name).name == "pixrinse":
                    parse(typer.main.get_command(cli), words)
                elif Path(name).name == "python" and words and re.fullmatch(r"[\w/]+/\w+\.py", words[0]):
                    assert (ROOT / words[0]).is_file()


@pytest.mark.parametrize("page", PAGES)
def test_settings_and_links_exist(page):
    named = re.compile(r"PIXRINSE_(?!TEST_)[A-Z][A-Z_]*").findall
    assert {*named((ROOT / page).read_text())} <= {*VARIABLES, *named((ROOT / "docker-compose.yml").read_text())}
    inline = [child for token in tokens(page) for child in token.children or []]
    for link in filter(None, (child.attrs.get("href") or child.attrs.get("src") for child in inline)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            assert target.exists(), link
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], link


def test_a_mistyped_command_is_caught():
    [(_, words)] = commands("A=1 pixrinse classify photos \\\n --jsn # a remark")
    with pytest.raises(Exception, match="--jsn"):
        parse(typer.main.get_command(cli), words[1:])


def test_every_command_is_in_the_manual():
    page = (ROOT / "docs/cli.md").read_text()
    assert [name for name in typer.main.get_command(cli).commands if f"`{name}`" not in page] == []
