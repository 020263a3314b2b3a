"""A real S3-compatible server, SeaweedFS from conda-forge, on this machine alone."""

import json
import os
import secrets
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.session import get_session

from voicetrend_services.local.children import LOOPBACK, Child, free_port, wait_until
from voicetrend_services.local.programs import Program, find

WEED = Program("weed", (4, 0), ("seaweedfs >=4.18",))
BUCKET = "voices"


@dataclass
class S3:
    variables: dict
    client: object
    child: Child

    def wait(self):
        def answers():
            with suppress(BotoCoreError, ClientError):
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket=BUCKET)
                # Large enough to need the volume server, which is the last to come up.
                self.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(10_000))
                return self.client.get_object(Bucket=BUCKET, Key="ready")["Body"].read()
            return False

        wait_until(answers, [self.child])

    def contents(self, prefix, bucket=BUCKET):
        """Every version of every object."""
        pages = self.client.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix)
        return {
            (each["Key"], each["VersionId"]): self.client.get_object(
                Bucket=bucket, Key=each["Key"], VersionId=each["VersionId"]
            )["Body"].read()
            for page in pages
            for each in page.get("Versions", ())
        }


@contextmanager
def local_s3(folder):
    key, secret = secrets.token_hex(8), secrets.token_hex(16)
    identity = {"name": "test", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    options = {f"{part}.{port}": free_port() for part in parts for port in ("port", "port.grpc")}
    options |= {"ip": LOOPBACK, "dir": ".", "s3": "true", "s3.config": "s3.json", "s3.port.iceberg": 0}
    options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 1024, "volume.max": 64}
    options |= {"master.peers": "none", "volume.preStopSeconds": 0}
    endpoint = f"http://{LOOPBACK}:{options['s3.port']}"
    # With these set, no client looks for credentials or an endpoint anywhere else.
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "NO_PROXY": LOOPBACK,
        "no_proxy": LOOPBACK,
    }
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    login = {"aws_access_key_id": key, "aws_secret_access_key": secret}
    client = get_session().create_client("s3", "us-east-1", endpoint_url=endpoint, config=config, **login)
    command = [find(WEED), "server", *(f"-{name}={value}" for name, value in options.items())]
    server = S3(variables, client, Child("S3 server", command, cwd=folder, log=folder / "s3.log"))
    try:
        server.wait()
        yield server
    finally:
        server.child.process.kill()
        server.child.stop()
