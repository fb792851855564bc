"""The reference pages name everything that the code offers, and nothing that it lacks."""

import argparse
import dataclasses
import inspect
import json
import re
from typing import get_args

import pytest

import kernelsum
from kernelsum.cli.commands import _SUBCOMMANDS
from kernelsum.core.findings import CAUSES, KINDS
from kernelsum.core.manifest import SIGNATURE_SUFFIXES
from kernelsum.core.report import MappedStatus, PackageStatus
from kernelsum.downloads import FetchedWheel, FetchStatus
from kernelsum.formats import record
from kernelsum.settings import OPTIONS, REPORT_FORMATS, TrustOptions
from kernelsum.targets.exemptions import ANCHORED_EXCEPTIONS
from tests.builders import PROJECT, put


def section(page, heading):
    """Return the text under a page's heading, up to the next heading of any level."""
    text = (PROJECT / "docs/reference" / f"{page}.md").read_text()
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", text, re.S | re.M)[1]


def rows(text):
    """Return the cells of each row of the tables in a text, without their headers."""
    bodies = "".join(re.findall(r"^\|---.*\n((?:\|.*\n)+)", text, re.M))
    return [line[2:-2].split(" | ") for line in bodies.splitlines()]


def quoted(text):
    """Return the name at the start of each span of code."""
    return [re.match(r"[\w.-]*", span)[0] for span in re.findall(r"`([^`]+)`", text)]


def row_names(text):
    """Return the quoted names in the first column, in their order."""
    return quoted(" ".join(cells[0] for cells in rows(text)))


def public_members(cls):
    """Return the fields, properties and methods that kernelsum's own classes give to a class."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("kernelsum."):
            names.update(inspect.get_annotations(base), vars(base))
    return {name for name in names if not name.startswith(("_", "model_"))}


def test_every_command_has_a_section():
    text = (PROJECT / "docs/reference/commands.md").read_text()
    assert set(re.findall(r"^## ([a-z]+)$", text, re.M)) == set(_SUBCOMMANDS)


@pytest.mark.parametrize("command", _SUBCOMMANDS)
def test_the_options_of_a_command(command):
    parser = argparse.ArgumentParser(add_help=False)
    _SUBCOMMANDS[command].add_arguments(parser)
    assert set(row_names(section("commands", command))) == set(parser._option_string_actions)


def test_the_repeatable_options_of_verify():
    marked = re.findall(r"`(--[\w-]+) [^`]*` \*", section("commands", "verify"))
    assert set(marked) == {option.long_flag for option in OPTIONS.values() if option.is_repeatable}


def test_the_options_that_the_configuration_lacks():
    exceptions = re.search(r"except (.*?)\. ", section("commands", "Configuration"), re.S)[1]
    lacking = [option for option in OPTIONS.values() if "configuration" not in option.interfaces]
    assert set(quoted(exceptions)) == {
        option.long_flag for option in lacking if "command" in option.interfaces
    }


def test_the_options_of_the_plugin(pytester):
    offered = re.findall(r"^ +(--kernelsum[\w-]*)", pytester.runpytest("--help").stdout.str(), re.M)
    assert set(row_names(section("commands", "The pytest plugin"))) == set(offered)


def test_the_keywords_of_the_library():
    only_there = {name for name, option in OPTIONS.items() if "command" not in option.interfaces}
    assert only_there | set(TrustOptions.__annotations__) <= set(quoted(section("library", "Keywords")))


def test_the_public_names():
    tables = "".join(section("library", heading) for heading in ("Functions", "Models", "Errors"))
    assert {*row_names(tables), "Package"} == set(kernelsum.__all__)


def test_the_parameters_of_each_function():
    for name, shown in re.findall(r"`(\w+)\((.*?)\)`", section("library", "Functions")):
        parameters = inspect.signature(getattr(kernelsum, name)).parameters
        shown_names = re.findall(r"(?:^|, )\**(\w+)", shown.replace("trust_options", "options"))
        assert shown_names == list(parameters)


def test_the_members_of_each_class():
    described = {quoted(name)[0]: text for name, text in rows(section("library", "Models"))}
    described["Package"] = section("library", "Package")
    # These two rows send the reader to the keys of the JSON.
    described["Report"] += section("reports", "The JSON report")
    described["Diff"] += section("publishing", "diff") + section("libraries", "diff --deep")
    for name, text in described.items():
        # `lines` is how the command prints a report.
        members = public_members(getattr(kernelsum, name)) - {"lines"}
        assert members and members <= set(quoted(text)), name
    fields = [field.name for field in dataclasses.fields(FetchedWheel)]
    assert {*fields, *get_args(FetchStatus)} <= set(quoted(described["FetchReport"]))


def test_the_kinds_in_order_of_precedence():
    assert row_names(section("findings", "Errors") + section("findings", "Warnings")) == list(KINDS)


def test_the_causes():
    assert sorted(row_names(section("findings", "Causes"))) == sorted(CAUSES)


def test_the_formats_of_a_report():
    assert row_names(section("reports", "Formats")) == list(REPORT_FORMATS)


def test_the_keys_of_the_json_report():
    text = section("reports", "The JSON report")
    schema = kernelsum.Report.model_json_schema()
    assert set(row_names(text)) == set(schema["properties"])
    for keys, meaning in rows(text):
        reference = schema["properties"][quoted(keys)[0]].get("items", {}).get("$ref")
        if reference:
            element = schema["$defs"][reference.rpartition("/")[2]]
            assert set(element["properties"]) <= set(quoted(meaning)), keys
    assert set(get_args(PackageStatus)) <= set(quoted(text))


def test_the_statuses_of_mapped_files():
    statuses = [cells[-1].strip("`") for cells in rows(section("processes", "Mapped files"))]
    assert sorted(statuses) == sorted(get_args(MappedStatus))


def test_the_keys_of_a_diff(tmp_path, cli):
    old, new = put(tmp_path / "old", {"a": "1"}), put(tmp_path / "new", {"a": "2"})
    document = json.loads(cli("diff", old, new, "--deep", "--format", "json").out)
    keys = row_names(
        section("publishing", "diff") + section("libraries", "diff --deep").partition("| Key")[2]
    )
    assert set(keys) == {*document, "host", "gpu"}


def test_the_endings_of_signatures():
    endings = set(row_names(section("trust", "Where signatures lie")))
    assert endings == {*SIGNATURE_SUFFIXES, *record._RULES.signature_suffixes}


def test_the_exceptions_of_an_anchored_run():
    assert [cells[0] for cells in rows(section("trust", "Anchored runs"))] == list(ANCHORED_EXCEPTIONS)
