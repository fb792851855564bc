"""Credentials are used, and appear in no output, log or traceback."""

import logging
import traceback

import pytest

import kernelsum
from tests.builders import put
from tests.downloads.index import serving
from tests.downloads.project import WHEEL

SECRET = "s3cret"


def test_a_redirect_to_another_host_carries_no_password(project, index):
    project.lock("pdm")
    with serving() as storage:
        storage.files = index.files
        index.credentials = f"me:{SECRET}"
        index.faults = [f"{storage.url}/files/{WHEEL}"]
        assert project.fetch(index_url=index.url.replace("//", f"//me:{SECRET}@") + "/simple").ok
        assert storage.authorizations == [None]


def test_a_redirect_uses_the_password_that_netrc_has_for_its_host(project, index):
    project.lock()
    with serving() as storage:
        storage.files = index.files
        storage.credentials = f"me:{SECRET}"
        index.faults = [f"{storage.url.replace('127.0.0.1', 'localhost')}/files/{WHEEL}"]
        put(project.folder, {"netrc": f"machine localhost login me password {SECRET}"})
        assert project.fetch().ok and index.authorizations == [None]


@pytest.mark.parametrize("given_in", ["option", "variable", "lock", "netrc"])
@pytest.mark.parametrize("is_right", [True, False])
def test_a_password_is_used_and_never_shown(project, index, cli, caplog, monkeypatch, given_in, is_right):
    caplog.set_level(logging.DEBUG)
    index.credentials = f"me:{SECRET}" if is_right else "me:another"
    with_password = index.url.replace("//", f"//me:{SECRET}@")
    project.lock()
    words = []
    if given_in == "option":
        words = [f"--index-url={with_password}/simple"]
    elif given_in == "variable":
        monkeypatch.setenv("UV_INDEX", f"ours={with_password}/simple")
    elif given_in == "lock":
        monkeypatch.setenv("TOKEN", SECRET)
        project.lock("requirements", with_password.replace(SECRET, "${TOKEN}"))
    else:
        put(project.folder, {"netrc": f"machine 127.0.0.1 login me password {SECRET}"})
    run = cli("fetch", *project.words, *words)
    assert run.status == (0 if is_right else 1) and ("answered 401" in run.out) != is_right
    assert SECRET not in run.out + run.err + caplog.text


@pytest.mark.parametrize(
    "url", [f"http://me:{SECRET}/x@127.0.0.1/", f"ftp://me:{SECRET}@127.0.0.1/", f"http://me:{SECRET}@[/"]
)
def test_a_bad_address_is_an_error_without_its_password(project, cli, url):
    project.lock("pdm")
    run = cli("fetch", *project.words, "--index-url", url)
    assert run.status == 1 and "is not a valid" in run.out and SECRET not in run.out + run.err


def test_a_token_with_no_password(project, index):
    index.credentials = f"{SECRET}:"
    project.lock("requirements", index.url.replace("//", f"//{SECRET}@"))
    assert project.fetch().ok


def with_secret(url):
    """Return spellings of an address on one server, with the secret in each place that people put one."""
    return [
        url.replace("//", f"//me:{SECRET}@") + "/simple",
        url.replace("//", f"//me:p@{SECRET}@") + "/simple",
        f"{url}/{SECRET}/simple",
        f"{url}/simple?token={SECRET}",
        f"{url}/simple?user=me@home&token={SECRET}",
        f"{url}/me@{SECRET}/simple",
    ]


@pytest.mark.parametrize("fault", [403, 500, "cut", "other bytes", "redirect"])
def test_no_fault_shows_any_part_of_an_address(project, index, cli, caplog, fault):
    caplog.set_level(logging.DEBUG)
    for url in with_secret(index.url):
        index.files = {WHEEL: project.wheel()}
        project.lock("uv", url)
        if fault == "other bytes":
            index.files = {WHEEL: b"other"}
        elif fault == "redirect":
            index.faults = [f"{url}/files/{WHEEL}"] * 50
        else:
            index.faults = [fault] * 50
        run = cli("fetch", *project.words, "--index-url", url)
        assert run.status == 1 and SECRET not in run.out + run.err + caplog.text


@pytest.mark.parametrize("line", ["-r {}", "--index-url=a {}", "--no-such={}", "relu=={}", "relu @ {} ; ?"])
def test_a_line_that_cannot_be_read_is_quoted_without_its_secret(project, index, line):
    for url in (*with_secret(index.url), index.url.replace("//", f"//me:{SECRET}/x@")):
        put(project.folder, {"lock": line.format(url)})
        with pytest.raises(kernelsum.UsageError, match="line 1") as raised:
            project.fetch()
        assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_password_in_the_wrong_place_is_not_repeated(project, index, capfd, cli):
    url = index.url.replace("//", f"//me:{SECRET * 10}@")
    put(project.folder, {"bad.toml": f'[tool.kernelsum]\nindex-url = ["{url}"]'})
    for options in ({"index_url": [url]}, {"lock": url}, {"config": project.folder / "bad.toml"}):
        with pytest.raises(kernelsum.UsageError) as raised:
            project.fetch(**options)
        assert SECRET not in "".join(traceback.format_exception(raised.value))
    with pytest.raises(SystemExit):
        cli("fetch", *project.words, "--extra-index-url", url)
    message = capfd.readouterr().err
    assert "unrecognized arguments" in message and SECRET not in message


def test_a_damaged_netrc_is_not_quoted(project, cli, caplog):
    caplog.set_level(logging.DEBUG)
    project.lock()
    put(project.folder, {"netrc": f"machine 127.0.0.1 login me password my {SECRET}"})
    run = cli("fetch", *project.words)
    assert run.status == 0 and SECRET not in run.out + run.err + caplog.text
