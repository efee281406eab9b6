"""How commands talk to a running daemon."""

import os
from typing import Any, TypeVar

import msgspec

from stream_topk.errors import InputError

PATIENCE_SECONDS = 30

Answer = TypeVar("Answer")


class _Refusal(msgspec.Struct):
    error: str


async def ask(
    url: str, path: str, kind: type[Answer], query: dict[str, str] | None = None, body: Any = None
) -> Answer:
    """GET a path, or POST a body to it. A refusal is an InputError; other faults are OSErrors."""
    import aiohttp

    url = url if "://" in url else f"http://{url}"
    token = os.environ.get("STREAM_TOPK_TOKEN", "").strip()
    try:
        async with aiohttp.request(
            "GET" if body is None else "POST",
            url.rstrip("/") + path,
            params=query,
            json=body,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=aiohttp.ClientTimeout(PATIENCE_SECONDS),
        ) as response:
            if response.status == 400:
                raise InputError(msgspec.json.decode(await response.read(), type=_Refusal).error)
            response.raise_for_status()
            return msgspec.json.decode(await response.read(), type=kind)
    except aiohttp.ClientResponseError as error:
        cure = "; set STREAM_TOPK_TOKEN to its token" if error.status == 401 else ""
        raise ConnectionError(f"{url} answered {error.status} {error.message}{cure}") from None
    except (aiohttp.ClientError, TimeoutError):
        raise ConnectionError(f"no daemon answers at {url}; start one with serve") from None
    except msgspec.DecodeError:
        raise ConnectionError(f"{url} does not answer like a stream-topk daemon") from None
