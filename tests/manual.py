"""Reads the manual's pages, and the commands in their examples."""

import re
import shlex
from contextlib import suppress
from itertools import groupby, takewhile

from markdown_it import MarkdownIt

from services import ROOT

PATTERNS = ("*.md", "docs/*.md", "deploy/**/*.md", "models/weights/*/*.md")
PAGES = sorted(str(path.relative_to(ROOT)) for pattern in PATTERNS for path in ROOT.glob(pattern))


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page, *kinds):
    return [(t.info, t.content) for t in tokens(page) if t.type == "fence" and (t.info in kinds or not kinds)]


def commands(script):
    """For each simple command, the variables that are set before it, and its words."""
    for line in re.sub(r"<<-?'?(\w+)'?.*?\n\1\n", "\n", script, flags=re.DOTALL).replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(re.sub(r" [12]>", " >", line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):  # A quotation that spans lines.
            for is_operator, group in groupby(list(lexer), lambda word: word and set(word) <= set("|&;<>()")):
                words = list(group)
                settings = list(takewhile(re.compile(r"\w+=").match, words))
                if not is_operator and words != settings:
                    yield dict(setting.split("=", 1) for setting in settings), words[len(settings) :]
