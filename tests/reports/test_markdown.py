import re

from hypothesis import given
from hypothesis import strategies as st

from kernelsum.core.diff import Diff, Move
from kernelsum.core.report import Repair
from kernelsum.reports import diff, render
from kernelsum.reports.wording import plain_text, printable
from tests.reports.made import found, manifest, parsed, report, shown

MARKUP = [
    *"|`\\ \n*_#-().a",
    *["```", "\\|", "<img src=x>", "[c](d)", "![c](d)", "@user", "#12", "GH-12", "www.a.com", "https://a.b"],
    *[":tada:", "&amp;", "~~s~~", "$x$", "1.", "> "],
]
NAMES = st.lists(st.sampled_from(MARKUP), min_size=1, max_size=6).map(lambda parts: "".join(parts) + "z")


def assert_inert(markdown):
    tokens = parsed(markdown)
    assert not {"html_block", "blockquote_open", "ordered_list_open", "code_block"} & {t.type for t in tokens}
    for child in (child for token in tokens for child in token.children or ()):
        assert child.type in ("text", "code_inline", "strong_open", "strong_close")
        # GitHub acts on these outside code, whatever Markdown made of them.
        assert child.type != "text" or not re.search(r"[@#$]|://|www\.|GH-|:\w+:", child.content)


@given(NAMES)
def test_names_labels_and_messages_stay_text(name):
    findings = [
        found("uncovered", name, target=name, message=f"is {name}", remedy=f"{name} is spare."),
        found("modified", ".", target=name, message=name, expected=name, actual=name),
    ]
    out = render(
        "markdown", report([manifest(name, name, by=name)], findings, repairs=(Repair(name, (name,)),))
    )
    assert_inert(out)
    safe, texts = printable(name), [" ".join(each.split()) for each in shown(out)]
    assert " ".join(f"{safe} is {safe}".split()) in texts
    assert shown(out)[-5:] == ["FAILED", safe, safe, "2", f"authenticated by {safe}"]
    assert [token.content for token in parsed(out) if token.type == "fence"] == [f"{safe}\n"]


def test_commands_in_advice_are_code():
    out = render("markdown", report(repairs=(Repair("Run `git lfs pull`, then (`a | b`).", ()),)))
    assert "- Run `git lfs pull`, then (`a | b`).\n" in out


def test_a_large_group_leaves_room_for_the_others():
    findings = [
        found("dirty", "w"),
        *[found("missing", "m")] * 16_000,
        found("unlisted", "u", target="other"),
    ]
    out = render("markdown", report([], findings))
    assert "15,980 more" in out and out.index("`u`") < out.index("`w`")


def test_a_summary_stays_within_a_mebibyte():
    manifests = [manifest("é" * 400, f"w{number}") for number in range(1000)]
    findings = [found("missing", "é" * 900, target=each.target) for each in manifests[1:]]
    out = render("markdown", report(manifests, findings, repairs=(Repair("Do it.", ("é" * 900,)),) * 999))
    assert len(out.encode()) < 1 << 20 and "| intact |" not in out
    left_out = {noun: int(number) for number, noun in re.findall(r"no room for (\d+) more (\w+)", out)}
    assert left_out == {
        "findings": 999 - out.count("is wrong"),
        "steps": 999 - out.count("Do it."),
        "packages": 1000 - out.count("| **FAILED** |"),
    }


@given(NAMES)
def test_release_notes_keep_names_as_text(name):
    few = diff.as_markdown(Diff((name,), (), (), (Move(name, name),), (), (), 1))
    assert shown(few)[1:] == [
        "1 added",
        printable(name),
        "1 moved",
        f"{printable(name)} -> {printable(name)}",
    ]
    assert_inert(few)
    assert_inert(diff.as_markdown(Diff((f"{name}/k.{name}",) * 21, (), (), (), (), (), 1)))


def test_a_large_diff_is_summarised_and_says_what_was_compared():
    many = Diff(tuple(f"d{n % 5}/k{n}.so" for n in range(30)), ("LICENSE",), (), (), (), (), 2)
    notes, text = diff.as_markdown(many), plain_text(diff.as_text(many, 80))
    assert "30 `.so`" in notes and "- 6 in `d0/`" in notes and "k29" not in notes
    for out in (notes, text):
        assert "Manifests were compared, not files." in out and "the rest in 3 more folders" in out
    assert "- `d4/k29.so`" in diff.as_markdown(many, verbose=True)


def test_a_small_diff_lists_every_path_as_text():
    lines = plain_text(diff.as_text(Diff((), (), (), (Move("a", "b"),), (), (), 0), 80)).splitlines()
    assert lines[:3] == ["1 moved", "  a -> b", "Manifests were compared, not files."]
