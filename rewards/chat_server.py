"""Talking to an OpenAI-compatible server, without ever showing or saving its key."""

import json
import os
import re
from typing import Any
from urllib.parse import urlsplit

from rlcap.errors import RlcapError

_KEY_PIECE = 6


class ChatServer:
    """The official client, held to one address and one key, with errors that never show it."""

    def __init__(self, url: str, key_variable: str | None, timeout: float, retries: int) -> None:
        key = _read_key(key_variable)
        _check_address(url, key)
        import openai

        self._url, self._key, self._retries = url, key or "", retries
        # What the environment holds for OpenAI's own service is not for this address.
        ambient = ["OpenAI-Organization", "OpenAI-Project"]
        ambient += re.findall(r"(?m)^\s*(\S+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
        headers: dict[str, Any] = {
            name: openai.Omit() for name in ambient if name.lower() != "authorization"
        }
        key = key or "none"  # Given no key, the client would take OPENAI_API_KEY.
        self._client = openai.OpenAI(
            base_url=url,
            api_key=key,
            timeout=timeout,
            max_retries=retries,
            default_headers=headers | {"Authorization": f"Bearer {key}"},
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def chat(self, **request: Any) -> tuple[str, bool]:
        """The reply, and whether it is whole. A body that is no chat completion is not."""
        import openai

        try:
            body = self._client.chat.completions.with_raw_response.create(**request).text
        except openai.APIStatusError as error:
            problem = f"answered with status {error.status_code}"
            if error.status_code in (401, 403):  # Such replies often quote the key.
                problem += "; key_variable must name an environment variable with a valid key"
            else:
                problem += f": {self.quote(error.response.text)}"
        except openai.APITimeoutError:
            problem = f"timed out (timeout={self._client.timeout}, retries={self._retries})"
        except openai.APIError as error:
            problem = f"cannot be reached: {self.quote(str(error.__cause__ or error))}"
        else:
            try:
                choice = json.loads(body)["choices"][0]
                return choice["message"]["content"].strip(), choice.get("finish_reason") != "length"
            except (ValueError, LookupError, TypeError, AttributeError):
                return body, False
        # Raised out here, it carries no cause that a traceback would print with the key in it.
        raise RlcapError(f"the judge at {self._url} {problem}")

    def quote(self, text: str) -> str:
        """The server's words for a message, less any that hold a piece of the key."""
        starts = range(max(len(self._key) - _KEY_PIECE, 0) + 1) if self._key else []
        pieces = [self._key[start : start + _KEY_PIECE] for start in starts]
        words = ["***" if any(p in word for p in pieces) else word for word in text.split()]
        text = " ".join(words)
        return repr(text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}")


def _check_address(url: str, key: str | None) -> None:
    """The address is saved with the run. These messages do not repeat it, in case of a secret."""
    if re.search("[@?#]", url) or (key and len(key) > 2 * _KEY_PIECE and key in url):
        raise RlcapError(
            "url must hold no user, password, key or query, since it is saved with the run; "
            "put the key in an environment variable, and name that in key_variable"
        )
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise RlcapError("url must be a whole address, such as http://127.0.0.1:8000/v1")


def _read_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    # The name is not repeated: it may be the key, given here by mistake.
    if not (key := os.environ.get(str(variable), "").strip()):
        raise RlcapError(
            "key_variable names no environment variable that is set; "
            "it takes the variable's name, never the key"
        )
    if not re.fullmatch("[!-~]+", key):
        raise RlcapError(f"the key in {variable} has spaces or other characters that no key has")
    return key
