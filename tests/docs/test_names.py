"""What the manual names exists as it is spelled, and what the product offers is in the manual."""

import inspect
import re
from dataclasses import fields

import click
import pytest

from checkfu_mount import api
from tests.cli.test_help import commands
from tests.support.pages import ROOT

PAGES = {
    page: page.read_text() for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md"))
}
OPTIONS = {
    words: {
        spelling
        for each in command.params
        if isinstance(each, click.Option) and not each.hidden
        for spelling in (*each.opts, *each.secondary_opts)
    }
    for words, command in commands()
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def headings(page):
    titles = re.findall(r"^#+ (.*)", re.sub("(?s)```.*?```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_each_command_is_shown_with_options_that_it_has(page):
    text = PAGES[page].replace("\\\n", "")
    for line in re.findall(r"(?:checkfu-mount |`)([a-z][^`\n|]*)", text):
        words = tuple(re.findall(r"[\w-]+", re.split(" -- |  #", line)[0]))
        if (known := OPTIONS.get(words[:2], OPTIONS.get(words[:1]))) is not None:
            assert {word for word in words if word.startswith("--")} <= known | {"--help", "--"}, line


def test_each_option_is_in_the_manual():
    named = set(re.findall(r"--[\w-]+", "".join(text for page, text in PAGES.items() if page.parent != ROOT)))
    assert {each for known in OPTIONS.values() for each in known if each.startswith("--")} - named == set()


@each_page
def test_links_to_a_heading_find_it(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", PAGES[page])
    assert [link for link in links if link[1] not in headings(page.parent / (link[0] or page.name))] == []


def test_the_python_page_has_real_methods_and_every_field():
    text = PAGES[ROOT / "docs/python-api.md"]
    methods = {name for name, _ in inspect.getmembers(api.Mount, inspect.isroutine) if name[0] != "_"}
    table = text.partition("| `Mount` |")[2].partition("\n\n")[0]
    assert {"diff"} < set(re.findall(r"`(?:Mount\.)?(\w+)\(", table)) <= methods
    for kind, start, end in (
        (api.MountOptions, "`MountOptions`:", "\n"),
        (api.Terms, "what-is-bound):", "\nIts"),
    ):
        listed = re.findall(r"`(\w+)`", text.partition(start)[2].partition(end)[0])
        assert set(listed) == {each.name for each in fields(kind)}
