"""Who may talk to the server: this machine alone, or whoever holds the token."""

import hmac
import ipaddress
import re
import socket
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from vitfit.errors import InputError

TOKEN_VARIABLE = "VITFIT_TOKEN"


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open the server's socket, unless that would expose it without a token."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise InputError("the token must be ASCII letters, digits or punctuation, with no spaces")
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port: use 0 to 65535")
    try:
        # IPv4 first, where a name such as localhost has both.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if token is None and not _is_loopback(str(address[0])):
            raise InputError(
                f"{host} can be reached from other machines, so it needs a token: "
                f"set {TOKEN_VARIABLE} to a long random text"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot listen on {host} port {port} ({error}): choose another --host or --port"
        ) from error
    # Connections inherit this. Without it each answer can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def check_access(request: Request, token: str | None) -> None:
    if token is None:
        # A web page can point a name of its own at 127.0.0.1, and then read the answers.
        if not _names_this_machine(request.headers.get("host", "localhost")):
            raise HTTPException(
                403, f"without a token this server answers only as localhost: set {TOKEN_VARIABLE}"
            )
        return
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        given.strip().encode(), token.encode()
    ):
        raise HTTPException(
            401,
            "this server needs its token: send the header 'Authorization: Bearer TOKEN'",
            headers={"WWW-Authenticate": "Bearer"},
        )


@lru_cache(maxsize=16)
def _names_this_machine(host_header: str) -> bool:
    with suppress(ValueError):
        return _is_loopback(urlsplit(f"//{host_header}").hostname or "")
    return False


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False
