"""AWS signs the host and the path, so a request that was signed for the proxy must be signed again."""

import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from ..recordings.errors import UsageError
from ..recordings.messages import Headers, header

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/\d+/([^/]+)/([^/]+)/aws4_request")
_REPLACED = ("authorization", "x-amz-date", "x-amz-security-token")


def check_signing_is_installed() -> None:
    if find_spec("botocore") is None:
        raise UsageError('sign = "aws" needs botocore. Install it with: pip install botocore')


@cache
def _credentials() -> Any:
    from botocore.session import Session

    return Session().get_credentials()


def sign_for_aws(method: str, url: str, headers: Headers, body: bytes) -> Headers:
    """Raises LookupError if Elsewise's own environment has no AWS credentials."""
    from botocore.auth import S3SigV4Auth, SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError

    if not (scope := _SCOPE.match(header(headers, "authorization"))):
        return headers
    _, region, service = scope.groups()
    request = AWSRequest(method, url, {name: value for name, value in headers if name.lower() not in _REPLACED}, body)
    try:
        credentials = _credentials()
        signer = S3SigV4Auth if service == "s3" else SigV4Auth
        signer(credentials and credentials.get_frozen_credentials(), service, region).add_auth(request)
    except BotoCoreError as error:
        raise LookupError(f"the request cannot be signed for AWS ({error})") from error
    return list(request.headers.items())
