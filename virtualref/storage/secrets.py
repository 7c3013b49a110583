"""Finding the URLs that no catalog and no export may store, because they hold a secret.

Some secrets are known by their name or their form (`errors.redact`). For any other part of a query, the server is asked
whether it lets a client in without it (`storage/queries.py`).
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import chain

from virtualref.errors import ScanError, explain, redact, remember_secrets
from virtualref.storage import queries, urls
from virtualref.storage.access import Storage

_NUMBERED_WORD = re.compile(r"[A-Za-z]*[0-9][A-Za-z0-9]*")


def find_secrets(many: Iterable[str], storage: Storage) -> dict[str, str]:
    """Return, for each of the URLs that holds a secret, the form in which a message may show it.

    Raises ScanError if a server fails to say whether it needs some part of a query.
    """
    remote = [url for url in many if not url.startswith("/")]
    queried = [url for url in remote if "?" in url and not urls.holds_secret(url)]
    needed_names = _ask_servers(_group_queried(queried, _series_key), storage)
    shown = {}
    for url in remote:
        link = urls.links(url)[-1] if needed_names else url
        if link in needed_names:
            shown[url] = redact(url.removesuffix(link) + queries.blanked(link, needed_names[link]))
        elif urls.holds_secret(url):
            shown[url] = redact(url)
    return shown


def _ask_servers(all_series: list[list[str]], storage: Storage) -> dict[str, set[str]]:
    """Return the names of the parameters that each link needs, or that another of its series does."""
    answers = storage.each(partial(queries.find_needed, storage), chain.from_iterable(all_series))
    needed_names: dict[str, set[str]] = {}
    proven = set()
    for series in all_series:
        needs = [answer for link in series if isinstance(answer := answers[link], queries.Needed)]
        if names := {name for need in needs for name in need.names}:
            needed_names |= dict.fromkeys(series, names)
            proven |= _remember(series, needs)

    # A secret stays one beside a file that anyone may read, also on another server.
    keys = {parameter for parameter in proven if not parameter.is_plain}
    if keys:
        for link in chain.from_iterable(all_series):
            shared = keys.intersection(queries.parameters(link))
            remember_secrets(urls.origin(link), [parameter.text for parameter in shared])

    for link, answer in answers.items():
        if isinstance(answer, OSError) and link not in needed_names and not urls.holds_secret(link):
            raise _undecided(link, answer)
    return needed_names


def learn_secrets(many: Iterable[str], storage: Storage) -> None:
    """Ask each server once what is secret in the queries of some URLs, so that no later message shows it.

    This decides nothing about what may be stored, so a failure is passed over.
    """
    groups = {links[0]: links for links in _group_queried(many, _server_key)}
    for link, answer in storage.each(partial(queries.find_needed, storage), groups).items():
        if isinstance(answer, queries.Needed):
            _remember(groups[link], [answer])


def _group_queried(many: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """Group the HTTP URLs, also those within chained ones, that have a query."""
    groups = defaultdict(list)
    for link in dict.fromkeys(urls.links(url)[-1] for url in many if "?" in url):
        if urls.is_http(link) and queries.parameters(link):
            groups[key(link)].append(link)
    return list(groups.values())


def _server_key(link: str) -> Hashable:
    return urls.origin(link), tuple(parameter.name for parameter in queries.parameters(link))


def _series_key(link: str) -> Hashable:
    """Return what the files of one series have in common. A server may guard each folder and each series otherwise."""
    path = urls.without_query(link).removeprefix(urls.origin(link))
    return _server_key(link), _NUMBERED_WORD.sub("0", path)


def _remember(links: list[str], needs: list[queries.Needed]) -> set[queries.Parameter]:
    """Make the proven secrets in some links of one server known to `redact`, and return them."""
    names = {name for need in needs if need.is_proven for name in need.names}
    if not names:
        return set()
    secrets = {parameter for link in links for parameter in queries.parameters(link) if parameter.name in names}
    remember_secrets(urls.origin(links[0]), [parameter.text for parameter in secrets])
    return secrets


def _undecided(link: str, error: OSError) -> ScanError:
    shown = queries.blanked(link, {parameter.name for parameter in queries.parameters(link)})
    return ScanError(
        f"cannot tell whether the query of {shown} holds a secret: asked without a part of it, {explain(error)}. "
        f"Nothing was stored. Run again, or leave the query out of the URL. {urls.SECRET_ADVICE}"
    )
