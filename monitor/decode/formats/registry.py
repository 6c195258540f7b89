"""Fetches and caches schemas from a Confluent-compatible registry."""

import ssl
import time
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import UUID

import msgspec

from monitor.config.registry import RegistrySettings
from monitor.config.secret import read_secret
from monitor.util.errors import MonitorError, UnavailableError

TIMEOUT_SECONDS = 5
MAX_RESPONSE_BYTES = 16 * 2**20
MAX_REFERENCES = 200
NEGATIVE_CACHE_SECONDS = 60  # time to live of the negative cache of unknown schema ids
MAX_NEGATIVE_CACHE_ENTRIES = (
    100  # size of that cache; random bytes would otherwise cost a request each
)
_SCHEMA_NOT_FOUND = 40403
_REQUEST_HEADERS = {
    "Accept": "application/vnd.schemaregistry.v1+json, application/json",
    "Accept-Encoding": "identity",
}

SchemaId = int | UUID


class SchemaError(Exception):
    """A permanent failure: messages with this schema id cannot be decoded, and are rejected."""


class Schema(NamedTuple):
    kind: str  # AVRO, PROTOBUF or JSON
    definitions: list[str]  # the definitions of its references in dependency order, then its own


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _SchemaResponse(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _ErrorResponse(msgspec.Struct):
    error_code: int


class RegistryClient:
    """A blocking registry client. Raises MonitorError if its password or CA file is unreadable."""

    def __init__(self, settings: RegistrySettings) -> None:
        self.settings = settings
        self._schemas: dict[SchemaId, Schema] = {}
        self._unknown_id_expiry: dict[SchemaId, float] = {}  # in `time.monotonic` seconds
        self._credentials: tuple[str, str] | None = None
        if settings.username:
            password = read_secret(
                "registry.password", settings.password_env, settings.password_file
            )
            self._credentials = settings.username, password
        try:
            self._ssl_context = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise MonitorError(
                f"`registry.ca_file`: {settings.ca_file}: {error.strerror}"
            ) from None

    def ping(self) -> None:
        """Raise UnavailableError unless the registry is reachable and accepts the credentials."""
        self._get_json("schemas/types", list[str])

    def fetch_schema(self, schema_id: SchemaId) -> Schema:
        """Return a schema with its references, from the cache if possible.

        Raises SchemaError if the registry reports the id as unknown or the negative cache is
        full, and UnavailableError for any other failure.
        """
        if schema_id in self._schemas:
            return self._schemas[schema_id]
        now = time.monotonic()
        self._unknown_id_expiry = {
            unknown_id: expiry
            for unknown_id, expiry in self._unknown_id_expiry.items()
            if expiry > now
        }
        if len(self._unknown_id_expiry) >= MAX_NEGATIVE_CACHE_ENTRIES:
            raise SchemaError(
                f"schema {schema_id} was not looked up: {MAX_NEGATIVE_CACHE_ENTRIES} "
                "other ids were unknown "
                f"in the last {NEGATIVE_CACHE_SECONDS} seconds"
            )
        if schema_id not in self._unknown_id_expiry:
            try:
                return self._schemas.setdefault(schema_id, self._fetch_schema(schema_id))
            except LookupError:
                self._unknown_id_expiry[schema_id] = now + NEGATIVE_CACHE_SECONDS
        raise SchemaError(f"the registry has no schema {schema_id}")

    def _fetch_schema(self, schema_id: SchemaId) -> Schema:
        """Request a schema and its references. Raises LookupError if the id is unknown."""
        path = f"schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}"
        response = self._get_json(path, _SchemaResponse)
        schema_type, query = response.schema_type or "AVRO", ""
        if schema_type == "JSON":
            return Schema(schema_type, [])
        if schema_type == "PROTOBUF":  # as serialized descriptors, so that protoc is not needed
            query = "?format=serialized"
            response = self._get_json(path + query, _SchemaResponse)
        return Schema(schema_type, self._fetch_definitions(response, query, set()))

    def _fetch_definitions(
        self, response: _SchemaResponse, query: str, visited: set[_Reference]
    ) -> list[str]:
        """Return the definitions that `response` references, depth first, and then its own."""
        definitions = []
        for reference in response.references or ():
            if reference not in visited and len(visited) < MAX_REFERENCES:
                visited.add(reference)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                # Old messages may reference a version that has since been soft-deleted.
                path += f"{query}&deleted=true" if query else "?deleted=true"
                referenced = self._get_json(path, _SchemaResponse)
                definitions += self._fetch_definitions(referenced, query, visited)
        return [*definitions, response.schema]

    def _get_json(self, path: str, response_type: Any) -> Any:
        """GET `path` and decode the body as `response_type`.

        Raises LookupError for the registry's "schema not found" error, else UnavailableError.
        """
        status, body = self._send_request(path)
        if status == 200:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(body, type=response_type)
            raise self._build_error(f"returned an invalid response for /{path}")
        with suppress(msgspec.DecodeError):
            error_code = msgspec.json.decode(body, type=_ErrorResponse).error_code
            if (status, error_code) == (404, _SCHEMA_NOT_FOUND):
                raise LookupError(path)
        cause = "refuses the login" if status in (401, 403) else "returned an error"
        raise self._build_error(f"{cause} (HTTP {status} for /{path})")

    def _send_request(self, path: str) -> tuple[int, bytearray]:
        """GET `path`, following redirects, and return the HTTP status and the body."""
        import httpx  # slow to import, and needed only with a registry

        body = bytearray()
        try:
            with httpx.stream(
                "GET",
                f"{self.settings.url.rstrip('/')}/{path}",
                headers=_REQUEST_HEADERS,
                auth=self._credentials,  # httpx drops it on a redirect to another origin
                verify=self._ssl_context,
                timeout=TIMEOUT_SECONDS,
                follow_redirects=True,
            ) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise self._build_error(f"returned more than {MAX_RESPONSE_BYTES:,} bytes")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._build_error(f"cannot be reached: {error}") from None
        return response.status_code, body

    def _build_error(self, cause: str) -> UnavailableError:
        return UnavailableError(f"the schema registry at {self.settings.url} {cause}")
