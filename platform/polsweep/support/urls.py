"""URLs whose key or password stands in them as it was issued, without percent-encoding."""

import re
from urllib.parse import quote, unquote_to_bytes

from polsweep.errors import InputError

_HOST_AND_PORT = r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?"
_NAMES_A_HOST = re.compile(rf"{_HOST_AND_PORT}(?:[/?]|\Z)")


def with_encoded_credentials(url: str) -> str:
    """Return `url` with the USER:SECRET before its host or bucket percent-encoded, as libraries need it.

    Half of all AWS secrets hold a '/', which would end the host. Credentials that are encoded already stay the same.
    """
    scheme, _, rest = url.partition("://")
    if not re.match(r"[^/?]*[:@]", rest):
        return url
    starts = [at.end() for at in re.finditer("@", rest) if _NAMES_A_HOST.match(rest, at.end())]
    has_port = scheme != "s3" and _NAMES_A_HOST.match(rest)  # HOST:5000/a@b reads as a user and a password too.
    if len(starts) > 1 or (starts and has_port):
        raise InputError(
            f"It is unclear which '@' ends the credentials of the {scheme}:// URL. "
            "Write each other '@' as %40, and a '/' in a secret as %2F."
        )
    if not starts:
        if has_port:
            return url
        raise InputError(f"The {scheme}:// URL must read {scheme}://NAME/... or {scheme}://USER:SECRET@NAME/...")
    credentials, place = rest[: starts[0] - 1], rest[starts[0] :]
    encoded = ":".join(quote(unquote_to_bytes(part), safe="") for part in credentials.split(":", 1))
    return f"{scheme}://{encoded}@{place}"
