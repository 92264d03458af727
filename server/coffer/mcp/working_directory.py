"""Determines the directory in which an agent works now, which may differ from where it started `coffer mcp`."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

_log = logging.getLogger(__name__)

_ROOTS_KEY = "roots"
_ROOTS_TIMEOUT_SECONDS = 3
# For a client that declares the capability, but has never answered.
_RETRY_TIMEOUT_SECONDS = 0.2


class DirectoryTracker:
    """The working directory of one connection. Claude Code sends no `roots/list_changed`, so each call polls."""

    def __init__(self, start_directory: str | None, *, is_fixed: bool = False) -> None:
        """Start tracking at `start_directory`. With `is_fixed`, the user configured it, and roots are ignored."""
        self._start_directory = start_directory
        self._is_fixed = is_fixed
        self._roots: list[str] = []
        self._has_moved = False
        self._timeout_seconds: float = _ROOTS_TIMEOUT_SECONDS

    async def refresh_roots(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.InputRequiredResult | None:
        """Request the client's roots. Under protocol 2026-07-28, return the result that makes it call again."""
        capabilities = context.session.client_capabilities
        if self._is_fixed or not capabilities or capabilities.roots is None:
            return None
        if context.protocol_version < "2026-07-28":
            await self._request_roots(context)
        elif params.input_responses is None and params.request_state is None:
            return types.InputRequiredResult(
                input_requests={_ROOTS_KEY: types.ListRootsRequest()}, request_state=_ROOTS_KEY
            )
        elif isinstance(result := (params.input_responses or {}).get(_ROOTS_KEY), types.ListRootsResult):
            self._set_roots(result)
        return None

    def get_directory(self, meta: Mapping[str, Any]) -> str | None:
        """Return the working directory of a call whose `_meta` is `meta`."""
        roots = [root for root in _get_codex_workspaces(meta) or self._roots if os.path.isdir(root)]
        if self._is_fixed or not roots:
            return self._start_directory
        if self._start_directory and not self._has_moved and _is_start_directory_current(self._start_directory, roots):
            return self._start_directory
        return roots[0]

    async def _request_roots(self, context: ServerRequestContext[Any]) -> None:
        try:
            result = await context.session.send_request(
                types.ListRootsRequest(), types.ListRootsResult, self._timeout_seconds
            )
        except (MCPError, ValueError) as error:
            _log.info("roots/list failed; the previous directory is used: %s", error)
            if not self._roots:
                self._timeout_seconds = _RETRY_TIMEOUT_SECONDS
        else:
            self._timeout_seconds = _ROOTS_TIMEOUT_SECONDS
            self._set_roots(result)

    def _set_roots(self, result: types.ListRootsResult) -> None:
        uris = [root.uri for root in result.roots if root.uri.host in (None, "localhost")]
        roots = [unquote(uri.path or "/", errors="surrogateescape") for uri in uris]
        if self._roots and roots and roots[0] != self._roots[0]:
            self._has_moved = True
        self._roots = roots


def _get_codex_workspaces(meta: Mapping[str, Any]) -> list[str]:
    match meta:
        case {"x-codex-turn-metadata": {"workspaces": dict(workspaces)}}:
            return [path for path in workspaces if os.path.isabs(path)]
        case _:
            return []


def _is_start_directory_current(start_directory: str, roots: list[str]) -> bool:
    """Return whether `roots` only describe a workspace around `start_directory`, which is then more precise."""
    start = Path(os.path.realpath(start_directory))
    first_root, *other_roots = [Path(os.path.realpath(root)) for root in roots]
    if start.is_relative_to(first_root):
        # Claude Code creates worktrees inside the checkout, so leaving one makes an ancestor the root.
        nested_directories = [path for path in (start, *start.parents) if first_root in path.parents]
        is_in_worktree = any(os.path.isfile(path / ".git") for path in nested_directories)
        return os.path.isdir(start) and not (is_in_worktree and os.path.exists(first_root / ".git"))
    return start in other_roots and not first_root.is_relative_to(start)
