"""Finding the URLs that no catalog and no export may store, because they hold a secret.

Some secrets are known by their name or their form (`errors.redact`). For any other parameter of a query, the server is
asked whether it gives access without it (`storage/queries.py`). A series is a set of URLs that differ only in the
numbers in their paths and in the values of their parameters. A parameter that one of them needs is secret in all.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import chain

from virtualref.errors import Remedy, ScanError, Wording, explain, option_name, redact, remedies_of, remember_secrets
from virtualref.storage import queries, urls
from virtualref.storage.access import Storage

_PARAMS_EXAMPLE = Wording.either(python='{"http": {"params": {"NAME": "SECRET"}}}', command="http.params.NAME=SECRET")
SECRET_REMEDIES = (
    Remedy(
        "Give the URL without the secret, and pass that in ",
        option_name("storage_options"),
        ", as ",
        _PARAMS_EXAMPLE,
        ' or among the "headers". For a URL with https, write "https" there, so that it is never sent unencrypted.',
    ),
    Remedy("If the URL is signed for one object, use the store's own URL and credentials instead."),
)
_NUMBERED_WORD = re.compile(r"[A-Za-z]*[0-9][A-Za-z0-9]*")


def find_secrets(file_urls: Iterable[str], storage: Storage) -> dict[str, str]:
    """Return the URLs that hold a secret, each with the redacted form in which a message may show it.

    Raise ScanError if a server fails to say whether it needs some parameter of a query.
    """
    remote_urls = [url for url in file_urls if not url.startswith("/")]
    doubtful_urls = [url for url in remote_urls if "?" in url and not urls.holds_secret(url)]
    needed_names = _ask_servers(_group_queried_links(doubtful_urls, _series_key), storage)
    redacted_urls = {}
    for url in remote_urls:
        link = urls.links(url)[-1] if needed_names else url  # splitting every URL would be slow
        if link in needed_names:
            blanked_link = queries.blank_parameters(link, needed_names[link])
            redacted_urls[url] = redact(url.removesuffix(link) + blanked_link)
        elif urls.holds_secret(url):
            redacted_urls[url] = redact(url)
    return redacted_urls


def learn_secrets(file_urls: Iterable[str], storage: Storage) -> None:
    """Ask each server once what is secret in the queries of some URLs, so that no later message shows it.

    This decides nothing about what may be stored, so a failure is ignored.
    """
    groups = {links[0]: links for links in _group_queried_links(file_urls, _server_key)}
    answers = storage.each(partial(queries.find_needed, storage), groups)
    for first_link, answer in answers.items():
        if isinstance(answer, queries.Needed):
            _remember_proven_secrets(groups[first_link], [answer])


def _ask_servers(all_series: list[list[str]], storage: Storage) -> dict[str, set[str]]:
    """Return, for each link of a series that needs some parameters, the names of those parameters.

    Raise ScanError if it remains unknown whether a link needs any.
    """
    all_links = list(chain.from_iterable(all_series))
    answers = storage.each(partial(queries.find_needed, storage), all_links)
    needed_names: dict[str, set[str]] = {}
    proven_secrets = set()
    for series in all_series:
        outcomes = [answers[link] for link in series]
        needs = [outcome for outcome in outcomes if isinstance(outcome, queries.Needed)]
        names = {name for need in needs for name in need.names}
        if names:
            needed_names |= dict.fromkeys(series, names)
            proven_secrets |= _remember_proven_secrets(series, needs)

    # A secret is still secret in the URL of a file that anyone may read, even on another server.
    access_keys = {parameter for parameter in proven_secrets if not parameter.is_plain}
    if access_keys:
        for link in all_links:
            shared_keys = access_keys.intersection(queries.parse_query(link))
            remember_secrets(urls.origin(link), [parameter.text for parameter in shared_keys])

    for link, answer in answers.items():
        if isinstance(answer, OSError) and link not in needed_names and not urls.holds_secret(link):
            raise _undecided_error(link, answer)
    return needed_names


def _group_queried_links(file_urls: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """Return the distinct HTTP URLs that have a query, grouped by a key. Those within chained URLs are included."""
    last_links = dict.fromkeys(urls.links(url)[-1] for url in file_urls if "?" in url)
    groups = defaultdict(list)
    for link in last_links:
        if urls.is_http(link) and queries.parse_query(link):
            groups[key(link)].append(link)
    return list(groups.values())


def _server_key(link: str) -> Hashable:
    """Return a key that is the same for the links that have one server and the same names of parameters."""
    return urls.origin(link), tuple(parameter.name for parameter in queries.parse_query(link))


def _series_key(link: str) -> Hashable:
    """Return a key that is the same for the links of one series. A server may protect each series differently."""
    path = urls.without_query(link).removeprefix(urls.origin(link))
    return _server_key(link), _NUMBERED_WORD.sub("0", path)


def _remember_proven_secrets(links: list[str], needs: list[queries.Needed]) -> set[queries.Parameter]:
    """Make the proven secrets in some links of one server known to `redact`, and return them."""
    names: set[str] = set()
    for need in needs:
        if need.is_proven:
            names |= need.names
    if not names:
        return set()
    all_parameters = chain.from_iterable(map(queries.parse_query, links))
    secrets = {parameter for parameter in all_parameters if parameter.name in names}
    remember_secrets(urls.origin(links[0]), [parameter.text for parameter in secrets])
    return secrets


def _undecided_error(link: str, error: OSError) -> ScanError:
    """Return the error for a link whose server failed when it was asked which parameters it needs."""
    all_names = {parameter.name for parameter in queries.parse_query(link)}
    redacted_link = queries.blank_parameters(link, all_names)
    return ScanError(
        Wording(
            f"cannot tell whether the query of {redacted_link} holds a secret, ",
            "because a request without a part of it failed: ",
            explain(error),
            ".",
        ),
        code="storage-failed",
        facts={"url": redacted_link},
        details=["Nothing was stored."],
        remedies=[*remedies_of(error), Remedy("Run again, or leave the query out of the URL."), *SECRET_REMEDIES],
    )
