"""Telling when a URL holds a secret, and hiding it."""

import re

_PASSWORD = r"[^/@\s:\[]*:(?!\d*(?:[/?]|$))\S*@"  # it may hold slashes, but is not a port
_USER_INFO = re.compile(rf"(\w+)://({_PASSWORD}|[^/@\s?]+@)")
# Before the @, these name a container or a login. Other protocols carry a token there.
_TAKE_A_NAME = {"abfs", "abfss", "az", "ftp", "hdfs", "sftp", "smb", "ssh", "webhdfs"}

_PARAMETER = re.compile(r"[?&;:\s]([\w.-]+)=([^&;\s]*)")
_SECRET_NAME = re.compile(
    r"(auth|authorization|cookie|credentials?|hmac|jwt|key|keyid|pass|passwd|password|pwd|sas"
    r"|secret|session|sessionid|sig|signature|ticket|token)$",
    re.I,
)
_RANDOM_TEXT = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}|[a-f\d]{8}(-[a-f\d]{4}){3}", re.I)
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")


def holds_secret(url: str) -> bool:
    """Whether a URL has a password or token before its host, or a parameter that looks like one."""
    for protocol, user in _USER_INFO.findall(url):
        if ":" in user or protocol.lower() not in _TAKE_A_NAME:
            return True
    return any(
        _SECRET_NAME.search(name) or (name.lower() != "versionid" and _RANDOM_TEXT.search(value))
        for name, value in _PARAMETER.findall(url)
    )


def redact(text: str) -> str:
    """`text` without the user names, passwords and parameters of any URL in it."""
    text = _QUERY.sub("?***", _USER_INFO.sub(r"\1://***@", text))
    return _PARAMETER.sub(lambda m: m[0].removesuffix(m[2]) + "***", text)


def without_secret(text: str) -> str:
    return redact(text) if holds_secret(text) else text
