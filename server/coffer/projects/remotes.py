"""Normalizes remote URLs, so that the URL forms of one repository give one name."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import msgspec

from coffer.projects import ssh_config
from coffer.store.ids import derive_id

_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]*)://(?:[^/]*@)?(?P<host>\[[^\]]*\]|[^/:]*)(?P<port>:\d*)?(?P<path>[^?#]*)",
    re.IGNORECASE,
)
_SCP = re.compile(r"(?P<scheme>)(?:[^/]*@)?(?P<host>\[[^\]]*\]|[^/:]+):(?P<port>)(?P<path>.*)")
_DOMAIN = re.compile(r"[^/]+\.[a-z]{2,}")
_BITBUCKET_SERVER_HOST = re.compile(r"(?!(altssh\.)?bitbucket\.org$).*\b(bitbucket|stash)\b")
_BITBUCKET_SERVER_PORT = ":7999"
# Applied in order to `host/path`. Each result is the https form.
_HOSTING_FORMS = (
    (r"(?:ssh|www)\.(github\.com/.+)", r"\1"),
    (r"(?:altssh|www)\.((?:gitlab\.com|bitbucket\.org)/.+)", r"\1"),
    (r"(?:ssh\.dev\.azure|vs-ssh\.visualstudio)\.com/v3/([^/]+/[^/]+)/([^/]+)", r"dev.azure.com/\1/_git/\2"),
    (r"([^./]+)\.visualstudio\.com/(?:defaultcollection/)?((?:[^/]+/)?_git/.+)", r"dev.azure.com/\1/\2"),
    (r"(dev\.azure\.com/[^/]+)/_git/([^/]+)", r"\1/\2/_git/\2"),
    (r"([^/]+)/(?:bitbucket|stash)/(scm/[^/]+/[^/]+)", r"\1/\2"),
)


class RemoteNames(msgspec.Struct, frozen=True):
    """The names of one remote, each as `host/path` without credentials."""

    canonical: str
    equivalent: list[str]
    """The names that a machine with another ssh config or other `insteadOf` rules computes for it."""
    previous: list[str]
    """Less normalized forms, under which a store may exist."""
    local_path: Path | None


def get_remote_id(name: str) -> str:
    return derive_id(f"remote:{name}")


def resolve_url(url: str, base: Path, rewrites: Mapping[str, str], dependencies: list[Path]) -> RemoteNames:
    """Return the names of `url`, and append the ssh config files that they depend on to `dependencies`.

    `base` is the directory that a relative path starts from. `rewrites` maps `insteadOf` prefixes to replacements.
    """
    prefix = max((prefix for prefix in rewrites if url.startswith(prefix)), key=len, default=None)
    rewritten_url = url if prefix is None else rewrites[prefix] + url.removeprefix(prefix)
    # A rule on a full URL changes the transport, for example to a mirror. Any other rule expands an abbreviation.
    parts = _parse_url(url)
    urls = [url, rewritten_url] if parts and _DOMAIN.fullmatch(parts["host"].lower()) else [rewritten_url]
    names = [name for form in urls for name in _list_names(form, base, dependencies)]
    canonical, *equivalent = dict.fromkeys(map(_encode_azure_spaces, names))
    previous = [normalize_url(form, base, keep_port=keep_port) for form in urls for keep_port in (False, True)]
    previous += [name for name in names if _encode_azure_spaces(name) != name]
    return RemoteNames(canonical, equivalent, previous, _get_local_path(urls[0], base))


def normalize_url(url: str, base: Path, *, keep_port: bool = False) -> str:
    """Return `url` in lower case, without scheme, user, trailing slash and `.git`."""
    if parts := _parse_url(url):
        port = parts["port"] if keep_port and parts["port"] else ""
        name = f"{parts['host']}{port}/{parts['path'].lstrip('/')}"
    else:
        name = os.path.normpath(base / url)
    return name.lower().rstrip("/").removesuffix(".git").rstrip("/")


def _parse_url(url: str) -> re.Match[str] | None:
    return _URL.match(url.strip()) or _SCP.match(url.strip())


def _get_local_path(url: str, base: Path) -> Path | None:
    if not (parts := _parse_url(url)):
        return Path(os.path.realpath(base / os.path.expanduser(url)))
    return Path(os.path.realpath(unquote(parts["path"]))) if parts["scheme"].lower() == "file" else None


def _list_names(url: str, base: Path, dependencies: list[Path]) -> list[str]:
    """Return the names of `url`, the most widely shared one first."""
    name = normalize_url(url, base)
    parts = _parse_url(url)
    if not parts or not (parts["scheme"] == "" or "ssh" in parts["scheme"].lower()):
        return [_apply_hosting_forms(name)]
    alias, _, path = name.partition("/")
    host = ssh_config.resolve_host(alias, dependencies)
    if host in ("localhost", "127.0.0.1", "::1"):  # A tunnel's address doesn't identify the server.
        host = alias
    hosts = [host, alias] if _DOMAIN.fullmatch(host) else [alias, host]
    paths = [path]
    if path.count("/") == 1 and (parts["port"] == _BITBUCKET_SERVER_PORT or _BITBUCKET_SERVER_HOST.match(host)):
        paths.insert(0, f"scm/{path}")
    return [_apply_hosting_forms(f"{host}/{path}") for host in hosts for path in paths]


def _encode_azure_spaces(name: str) -> str:
    """Percent-encode the spaces in an Azure DevOps `name`. Its ssh URLs accept both a space and `%20`."""
    return name.replace(" ", "%20") if name.startswith("dev.azure.com/") else name


def _apply_hosting_forms(name: str) -> str:
    for pattern, replacement in _HOSTING_FORMS:
        if match := re.fullmatch(pattern, name):
            name = match.expand(replacement)
    return name
