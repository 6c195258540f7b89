"""Obtains one access token, from an OAuth endpoint or by signing with AWS credentials.

No error quotes a secret, a token or a response body.
"""

import logging
import ssl
import time
from typing import Annotated, NamedTuple
from urllib.parse import quote_plus, urlsplit

import httpx
import msgspec

from monitor.config.oauth import OAuthSettings
from monitor.config.secret import read_secret
from monitor.util.errors import MonitorError, UnavailableError
from monitor.util.http import describe_transport_error

TIMEOUT_SECONDS = 5  # a refresh blocks kafka-python's I/O thread
MAX_RESPONSE_BYTES = 1 << 20
_DEFAULT_LIFETIME_SECONDS = 60  # `expires_in` is optional
_TRANSIENT_STATUSES = (408, 429)
# Those of RFC 6749, section 5.2. Any other text in a response may echo the request.
_ERROR_CODES = (
    "invalid_request", "invalid_client", "invalid_grant", "invalid_scope", "unauthorized_client",
    "unsupported_grant_type",
)  # fmt: skip


class AccessToken(NamedTuple):
    value: str
    lifetime_seconds: float


class _TokenResponse(msgspec.Struct):
    access_token: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]+\Z")]
    expires_in: Annotated[float, msgspec.Meta(gt=0)] | None = None


def request_oauth_token(settings: OAuthSettings) -> AccessToken:
    """Return a token by the client credentials grant. The secret is read on each call.

    Raises UnavailableError if a retry may succeed, and MonitorError otherwise.
    """
    endpoint = f"the token endpoint at {urlsplit(settings.token_url).netloc}"
    status, body = _post_credentials(settings, endpoint)
    if status >= 500 or status in _TRANSIENT_STATUSES:
        raise UnavailableError(f"{endpoint} answered {status}")
    if status != 200:
        code = next((f" ({code})" for code in _ERROR_CODES if f'"{code}"'.encode() in body), "")
        raise MonitorError(
            f"{endpoint} answered {status}{code} to client {settings.client_id!r}; "
            "check the URL, the client secret and the scope in `[kafka.oauth]`"
        )
    try:  # not strict: some providers send `expires_in` as a string
        response = msgspec.json.decode(body, type=_TokenResponse, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise MonitorError(
            f"{endpoint} sent no valid `access_token` and `expires_in`; "
            "check `kafka.oauth.token_url`"
        ) from None
    return AccessToken(response.access_token, response.expires_in or _DEFAULT_LIFETIME_SECONDS)


def _post_credentials(settings: OAuthSettings, endpoint: str) -> tuple[int, bytes]:
    """Return the status and body of the token request. A redirect is not followed."""
    secret = read_secret(
        "kafka.oauth.client_secret", settings.client_secret_env, settings.client_secret_file
    )
    try:
        ssl_context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise MonitorError(f"`kafka.oauth.ca_file`: {settings.ca_file}: {error.strerror}") from None
    form = {
        "grant_type": "client_credentials",
        "scope": settings.scope,
        "audience": settings.audience,
    }
    for name in ("httpx", "httpcore"):  # they log URLs and response headers
        logging.getLogger(name).setLevel(logging.WARNING)
    body, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
    try:
        with httpx.stream(
            "POST",
            settings.token_url,
            data={name: value for name, value in form.items() if value},
            auth=(quote_plus(settings.client_id), quote_plus(secret)),  # RFC 6749, section 2.3.1
            headers={"Accept": "application/json", "Accept-Encoding": "identity"},
            timeout=TIMEOUT_SECONDS,
            verify=ssl_context,
            trust_env=settings.token_url.startswith("https"),  # no plain text through a proxy
        ) as response:
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > MAX_RESPONSE_BYTES:
                    raise MonitorError(f"{endpoint} sent over {MAX_RESPONSE_BYTES:,} bytes")
                if time.monotonic() > deadline:
                    raise UnavailableError(f"{endpoint} took over {TIMEOUT_SECONDS} s")
            return response.status_code, body
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        cause = describe_transport_error(error)
        raise UnavailableError(f"cannot reach {endpoint}: {cause}") from None


def sign_msk_token(region: str) -> AccessToken:
    """Return a token for Amazon MSK, signed with the credentials of the AWS default chain."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise MonitorError(
            "AWS_MSK_IAM needs the extra `aws`: pip install 'confusion-monitor[aws]'"
        ) from None
    logging.getLogger("botocore").setLevel(logging.ERROR)  # it logs signatures and session tokens
    try:
        value, expiry_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except (AttributeError, ValueError):  # the signer dereferences the missing credentials
        raise MonitorError(
            "AWS_MSK_IAM found no AWS credentials: set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give the host or pod a role"
        ) from None
    except (BotoCoreError, ClientError) as error:
        raise UnavailableError(f"cannot load AWS credentials: {type(error).__name__}") from None
    return AccessToken(value, expiry_ms / 1000 - time.time())
