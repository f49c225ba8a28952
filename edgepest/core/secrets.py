"""Keep camera passwords out of everything that is shown or stored."""

import re
from dataclasses import dataclass
from string import punctuation
from urllib.parse import quote, unquote, urlsplit

from edgepest.core.errors import BadInput

_USER = re.compile(r"(\w+:/{1,2})[^/\s][^\s]*@")
_URL = re.compile(r"\w+:/\S+")
# Makers call the password anything, so every value is hidden except those that pick a stream.
_PARAMETER = re.compile(
    r"(?<!\w)(?!(?:channel|subtype|stream|profile)=\d+(?:&|$))(\w+=)[^&\s]+", re.IGNORECASE
)
_PASSWORD_PARAMETER = re.compile(r"(?:pas|pw)[a-z]*=", re.IGNORECASE)
_DEFAULT_PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322, "mqtt": 1883, "mqtts": 8883}
PASSWORD_PLACEHOLDER = "{password}"
"""Marks where a password that is given separately goes in a URL's path or query."""


def scrub(text: str) -> str:
    """Remove the credentials from each URL in a message."""
    return _URL.sub(lambda url: _PARAMETER.sub(r"\1***", _USER.sub(r"\1", url[0])), text)


def credentials(url: str) -> str:
    """All before the last `@`, whatever characters that holds."""
    return url.partition("://")[2].rpartition("@")[0]


def public_url(url: str) -> str:
    return scrub(url.replace(f"{credentials(url)}@", "", 1))


def is_tls_url(url: str) -> bool:
    return url.strip().lower().startswith(("https:", "rtsps:", "mqtts:"))


def lacks_password(url: str) -> bool:
    """Whether `url` has a user and no password, or has the placeholder."""
    if not re.match(r"\s*\w+://", url):
        return False
    login = credentials(url)
    return PASSWORD_PLACEHOLDER in url or (bool(login) and not login.partition(":")[2])


@dataclass(frozen=True, repr=False)
class Address:
    """A URL with its login taken out."""

    url: str
    user: str
    password: str

    @classmethod
    def parse(cls, typed: str, password: str | None = None) -> "Address":
        """Accept a password typed as it is, such as `p@ss#1`, or percent-encoded, or given apart."""
        login, (scheme, _, rest) = credentials(typed), typed.partition("://")
        if set(login) & set("/?"):  # the last @ could be in the password, or after the host
            raise BadInput(
                "The host of a URL is unclear. In a password write / as %2F and ? as %3F, "
                "and after the host write @ as %40."
            )
        user, _, url_password = login.partition(":")
        location = quote(rest.rpartition("@")[2], safe=punctuation)
        if scheme.lower() in ("http", "https"):  # where an HTTP client would cut the password off
            before_values, separator, values = location.partition("=")
            location = before_values + separator + values.replace("#", "%23")
        if password is None:
            if PASSWORD_PLACEHOLDER in typed:
                raise BadInput(
                    f"A URL has {PASSWORD_PLACEHOLDER}, and no password file or variable. Name one."
                )
            return cls(f"{scheme.lower()}://{location}", unquote(user), unquote(url_password))
        if url_password not in ("", PASSWORD_PLACEHOLDER) or not lacks_password(typed):
            raise BadInput(f"With the password given apart, write the URL as {scheme}://USER@HOST/PATH.")
        location = location.replace(PASSWORD_PLACEHOLDER, quote(password, safe="!$'()*,:@"))
        return cls(f"{scheme.lower()}://{location}", unquote(user), password)

    @property
    def endpoint(self) -> tuple[str, int]:
        """The host and port. Raises ValueError if either is invalid."""
        parts = urlsplit(self.url)
        if not parts.hostname:
            raise ValueError("the URL has no host")
        return parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]

    @property
    def is_valid(self) -> bool:
        try:
            host = self.endpoint[0].encode("idna")
        except (ValueError, KeyError):
            return False
        return b"%" not in host

    @property
    def uses_tls(self) -> bool:
        return is_tls_url(self.url)

    @property
    def has_password_parameter(self) -> bool:
        """Whether the path or query holds a password: by its name, or in place of the placeholder."""
        return bool(_PASSWORD_PARAMETER.search(self.url) or (self.password and not self.user))

    @property
    def has_login(self) -> bool:
        return bool(self.user) or self.has_password_parameter

    def with_login(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password, safe='')}@" if self.user else ""
        return self.url.replace("://", f"://{login}", 1)
