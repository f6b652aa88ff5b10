"""Small, quick Spark sessions, and a Spark Connect server on loopback."""

import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import quote

import psutil

# For tiny data, compiling queries and Java takes longer than running them.
QUICK = (
    "threads=1&memory=1GB&spark.sql.shuffle.partitions=1&spark.sql.codegen.wholeStage=false"
    "&spark.sql.adaptive.enabled=false"
    f"&spark.driver.extraJavaOptions={quote('-XX:TieredStopAtLevel=1 -XX:+UseSerialGC')}"
)
_HOLD_OPEN = """
import sys
from ipev_agent.cdm.connection import open_cdm
from ipev_agent.cdm.source import CdmSource

with open_cdm(CdmSource(location=sys.argv[1], scratch_folder=sys.argv[2])) as cdm:
    for statement in sys.argv[3:]:
        cdm.engine.session.sql(statement)
    print("ready", flush=True)
    sys.stdin.read()
"""


def local_url(folder):
    return f"spark://{quote(str(folder))}?{QUICK}"


def java_of(pid):
    return [child for child in psutil.Process(pid).children(True) if child.name() == "java"]


@contextmanager
def holding_open(url, scratch, *statements):
    """Another process, which has a local session and has run these statements in it."""
    command = [sys.executable, "-c", _HOLD_OPEN, url, str(scratch), *statements]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"ready"
        yield process


@contextmanager
def connect_server(folder, scratch):
    """Its catalogue has the folder's tables in the schema `cdm`, and an empty schema `scratch`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = (
        f"{local_url(folder)}&spark.plugins=org.apache.spark.sql.connect.SparkConnectPlugin"
        f"&spark.connect.grpc.binding.address=127.0.0.1&spark.connect.grpc.binding.port={port}"
    )
    tables = [
        f"CREATE TABLE cdm.{path.stem} USING PARQUET LOCATION '{path}'"
        for path in folder.glob("*.parquet")
    ]
    with holding_open(url, scratch, "CREATE SCHEMA cdm", "CREATE SCHEMA scratch", *tables) as held:
        yield f"sc://127.0.0.1:{port}", held
