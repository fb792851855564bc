"""List the files of an index and download them, through unearth. No error or log holds a credential."""

import logging
import os
import ssl
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import httpx2
from unearth import Link, PackageFinder, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient
from unearth.utils import get_netrc_auth

from kernelsum.downloads.places import Place
from kernelsum.errors import UsageError, describe_error
from kernelsum.locks import entries
from kernelsum.locks.model import LockedFile, local_path
from kernelsum.locks.reading import Unreadable, scheme_and_host

# These libraries log whole URLs, some with their passwords or tokens.
_LOGGERS = ("unearth", "httpx2", "httpcore2")
_DEFAULT_RETRIES = "4"
_DEFAULT_TIMEOUT_SECONDS = "15"
# People give a huge timeout to mean none, and the system call that waits refuses one of over 24 days.
_LONGEST_TIMEOUT_SECONDS = 24 * 3600
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0


class DownloadError(Exception):
    """Why a page or a file could not be had, as a clause that starts with the place."""

    def __init__(self, url: str, fault: str, *, may_pass: bool = False, is_absent: bool = False) -> None:
        super().__init__(f"{describe_place(url)} {fault}")
        # Whether it is worth trying again, and whether the place answered that it has no such thing.
        self.may_pass = may_pass
        self.is_absent = is_absent


class _Unreachable(DownloadError):
    """No connection could be made."""


def describe_place(url: str) -> str:
    """Return a URL's scheme and host, or a local path, for a message."""
    if url.startswith("file:"):
        return local_path(url)
    return scheme_and_host(url) or "an address"


def default_index() -> str:
    """Return the address of PyPI."""
    return PackageFinder().sources[0]["url"]


class _Session(PyPIClient):
    """A session that raises DownloadError for a response that is still an error after redirects and login."""

    def send(self, request: httpx2.Request, **keywords: Any) -> httpx2.Response:
        response = super().send(request, **keywords)
        if response.is_success:
            return response
        response.close()
        status = response.status_code
        fault = f"answered {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        if status in (401, 403):
            fault += " (give its credentials in --index-url, pip's configuration or .netrc)"
        may_pass = response.is_server_error or status in (408, 429)
        raise DownloadError(str(request.url), fault, may_pass=may_pass, is_absent=status == 404)


class _AuthWithoutKeyring(MultiDomainBasicAuth):
    """Credentials from URLs and .netrc only. The `keyring` on PATH may belong to the checked environment."""

    def auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response]:
        request = next(super().auth_flow(request))
        if "Authorization" not in request.headers:
            # A token may be a user's name with no password. unearth sends that only the second time.
            request = next(super().auth_flow(request))
        yield request


def _add_netrc_credentials(request: httpx2.Request) -> None:
    """Give a request that has no credentials those in .netrc. pip does so after a redirect."""
    credentials = get_netrc_auth(str(request.url))
    if credentials and "Authorization" not in request.headers:
        next(httpx2.BasicAuth(*credentials).auth_flow(request))


class Client:
    """Connections that any thread may use. Its methods try again after a fault that may pass."""

    def __init__(self, session: _Session, retries: int) -> None:
        self._session = session
        self._retries = retries
        self._listings: dict[str, list[LockedFile]] = {}
        self._unreachable: dict[str, DownloadError] = {}

    def list_files(self, place: Place, project: str, stop: threading.Event) -> list[LockedFile]:
        """Return the files that a place offers, with the hashes that it claims. Raise DownloadError."""
        url = f"{place.url.rstrip('/')}/{project}/" if place.is_index else place.url
        if url not in self._listings:
            self._listings[url] = self._retry(url, partial(self._read_listing, url, place), stop)
        return self._listings[url]

    def download[Result](
        self, url: str, receive: Callable[[Iterable[bytes]], Result], stop: threading.Event
    ) -> Result:
        """Pass a file's content to `receive`, anew for each attempt. Raise DownloadError."""
        return self._retry(url, lambda: receive(self._stream(url, stop)), stop)

    def _read_listing(self, url: str, place: Place) -> list[LockedFile]:
        with _explaining_faults(url):
            # The stubs of unearth's own client do not fit its protocol.
            session: Any = self._session
            if url.startswith("file:"):
                links = collector.collect_links_from_location(session, Link(url), expand=not place.is_index)
            else:
                page = collector.fetch_page(session, Link(url))
                is_json = "json" in page.content_type.lower()
                links = collector.parse_json_response(page) if is_json else collector.parse_html_page(page)
            return [_to_file(link) for link in links]

    def _stream(self, url: str, stop: threading.Event) -> Iterator[bytes]:
        # A server that compresses on the fly could change which bytes are hashed.
        headers = {"Accept-Encoding": "identity"}
        with _explaining_faults(url), self._session.get_stream(url, headers=headers) as response:
            for chunk in response.iter_bytes():
                if stop.is_set():
                    raise DownloadError(url, "was left, since the run was stopped")
                yield chunk

    def _retry[Result](self, url: str, attempt: Callable[[], Result], stop: threading.Event) -> Result:
        """Return the result of the first attempt that succeeds. A host that is down is not asked again."""
        host = scheme_and_host(url) or url
        retries_left = self._retries
        pause = _FIRST_PAUSE_SECONDS
        while host not in self._unreachable:
            try:
                return attempt()
            except DownloadError as error:
                if not error.may_pass or not retries_left or stop.wait(pause):
                    if isinstance(error, _Unreachable):
                        self._unreachable[host] = error
                    raise
            retries_left -= 1
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        raise self._unreachable[host]


def _to_file(link: Link) -> LockedFile:
    """Describe a link as a lock would. The hashes only save downloads, so a damaged one is left out."""
    claimed = link.hashes or entries.fragment_values(link.url)
    try:
        hashes = entries.strong_hashes(claimed.items())
    except Unreadable:
        hashes = ()
    return LockedFile(entries.file_name(link.url), hashes, link.url_without_fragment)


@contextmanager
def _explaining_faults(url: str) -> Iterator[None]:
    """Turn the libraries' errors into DownloadError. Their texts are kept only where they hold no URL."""
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        fault = f"cannot be reached ({describe_error(error)}; --index-url can name a mirror)"
        raise _Unreachable(url, fault, may_pass=True) from None
    except httpx2.TimeoutException:
        raise DownloadError(url, "did not answer in time", may_pass=True) from None
    except httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.DecodingError:
        raise DownloadError(url, "cut off its answer before the end", may_pass=True) from None
    except httpx2.TooManyRedirects:
        raise DownloadError(url, "redirects in a loop") from None
    except httpx2.HTTPError, httpx2.InvalidURL:
        raise DownloadError(url, "is not a valid http, https or file URL") from None
    except OSError as error:
        raise DownloadError(url, f"cannot be read ({describe_error(error)})") from None
    except collector.LinkCollectError, ValueError, LookupError, TypeError, AttributeError, RecursionError:
        # unearth does not check the shape of a page before it uses it.
        raise DownloadError(url, "is not a valid address of a package index or a file") from None


@contextmanager
def connect(
    pip_settings: Mapping[str, str], urls_with_credentials: Iterable[str], trusted_hosts: Iterable[str]
) -> Iterator[Client]:
    """Yield a client with the credentials, proxy, certificates and patience that pip would have."""
    with ExitStack() as cleanup:
        for logger in map(logging.getLogger, _LOGGERS):
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        uses_keyring = pip_settings.get("keyring-provider") in ("import", "subprocess")
        auth_type = MultiDomainBasicAuth if uses_keyring else _AuthWithoutKeyring
        timeout = pip_settings.get("timeout") or pip_settings.get("default-timeout")
        ssl_context = _ssl_context(pip_settings)
        try:
            retries = max(0, int(pip_settings.get("retries", _DEFAULT_RETRIES)))
            session = _Session(
                auth=auth_type(prompting=False, index_urls=urls_with_credentials),
                trusted_hosts=[*trusted_hosts, *pip_settings.get("trusted-host", "").split()],
                verify=ssl_context,
                proxy=_proxy_url(pip_settings),
                timeout=min(float(timeout or _DEFAULT_TIMEOUT_SECONDS), _LONGEST_TIMEOUT_SECONDS),
                follow_redirects=True,
                event_hooks={"request": [_add_netrc_credentials]},
            )
        except ImportError:
            raise UsageError("a SOCKS proxy needs one more package; run `pip install socksio`") from None
        except ValueError, httpx2.InvalidURL:
            raise UsageError(
                "the proxy, or pip's setting for timeout, retries or trusted-host, is not valid"
            ) from None
        cleanup.enter_context(session)
        yield Client(session, retries)


def _proxy_url(pip_settings: Mapping[str, str]) -> str | None:
    """Return pip's own proxy, which may be written with no scheme. httpx2 reads the usual variables."""
    proxy = pip_settings.get("proxy")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy or None


def _ssl_context(pip_settings: Mapping[str, str]) -> ssl.SSLContext:
    """Return a context with the certificates that pip is told to use, or else with the system's."""
    variables = os.environ
    bundle = (
        pip_settings.get("cert") or variables.get("REQUESTS_CA_BUNDLE") or variables.get("CURL_CA_BUNDLE")
    )
    client_certificate = pip_settings.get("client-cert")
    try:
        if not bundle:
            context = httpx2.create_ssl_context()
        elif os.path.isdir(bundle):
            context = ssl.create_default_context(capath=bundle)
        else:
            context = ssl.create_default_context(cafile=os.path.expanduser(bundle))
        if client_certificate:
            context.load_cert_chain(os.path.expanduser(client_certificate))
    except OSError as error:
        names = " or ".join(filter(None, (bundle, client_certificate)))
        raise UsageError(f"cannot use the certificates in {names}: {describe_error(error)}") from None
    return context
