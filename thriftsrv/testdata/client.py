"""Calls the sample with Apache's Python library.

Each line of input is a case: a URL, a protocol and an envelope.
The argument is the file of the certificate to trust.
"""

import socket
import ssl
import sys
import traceback
from urllib.parse import urlparse

from thrift.Thrift import TApplicationException
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.protocol.THeaderProtocol import THeaderProtocol
from thrift.protocol.TJSONProtocol import TJSONProtocol
from thrift.protocol.TMultiplexedProtocol import TMultiplexedProtocol
from thrift.transport.THeaderTransport import THeaderClientType, THeaderSubprotocolID, THeaderTransformID
from thrift.transport.THttpClient import THttpClient
from thrift.transport.TSSLSocket import TSSLSocket
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport, TFramedTransport

from sample import Sample, Second
from sample.ttypes import Choice, Colour, Node, Refusal, Value

TIMEOUT_MS = 10_000
TLS_CONTEXT = ssl.create_default_context(cafile=sys.argv[1])

ALL_TYPES_VALUE = Value(
    flag=True, tiny=-2**7, small=-2**15, medium=2**31 - 1, large=-2**63, real=-1.5e-300,
    text='é世 "quoted" ]}[{ \n\\', data=bytes(range(256)) + b"x", colour=Colour.BLUE,
    numbers=[*range(-1, 15), 2**63 - 1], names={"", "ann"},
    table={-1: [{"yes": True, "no": False}, {}], 2: []},
    choice=Choice(word="word"), chain=Node(Node(Node())),
)


def open_transport(url):
    parts = urlparse(url)
    if parts.scheme == "tcp":
        transport = TSocket(parts.hostname, parts.port)
    elif parts.scheme == "unix":
        transport = TSocket(unix_socket=parts.path)
    elif parts.scheme == "tls":
        # The context checks the name already.
        transport = TSSLSocket(parts.hostname, parts.port, ssl_context=TLS_CONTEXT, validate_callback=lambda *_: None)
    else:
        transport = THttpClient(url, ssl_context=TLS_CONTEXT)
    transport.setTimeout(TIMEOUT_MS)
    transport.open()
    if parts.scheme in ("tcp", "tls"):
        # Or the call after a oneway waits 40 ms for a delayed acknowledgement.
        transport.handle.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return transport


def create_protocol(transport, protocol, envelope):
    if envelope in ("header", "zlib"):
        inner = {"binary": THeaderSubprotocolID.BINARY, "compact": THeaderSubprotocolID.COMPACT}[protocol]
        header = THeaderProtocol(transport, [THeaderClientType.HEADERS], inner)
        if envelope == "zlib":
            header.add_transform(THeaderTransformID.ZLIB)
        return header
    transport = {"buffered": TBufferedTransport, "framed": TFramedTransport}[envelope](transport)
    if protocol in ("binary", "old"):
        return TBinaryProtocol(transport, strictRead=protocol == "binary", strictWrite=protocol == "binary")
    return {"compact": TCompactProtocol, "json": TJSONProtocol}[protocol](transport)


def assert_equal(got, expected):
    if got != expected:
        raise AssertionError(f"got {got!r}; expected {expected!r}")


def assert_raises(kind, method, argument):
    try:
        method(argument)
    except kind as exception:
        return exception
    raise AssertionError(f"{argument!r} raised no {kind.__name__}")


def check_all_features(protocol, nonce):
    for out in protocol, TMultiplexedProtocol(protocol, "Sample"):
        client = Sample.Client(protocol, out)
        assert_equal(client.echo(ALL_TYPES_VALUE), ALL_TYPES_VALUE)
        # Python leaves out what is None, so the server supplies the default.
        sparse = client.echo(Value(flag=False, medium=None))
        assert_equal((sparse.medium, sparse.choice), (42, None))
        assert_equal(assert_raises(Refusal, client.run, "reject").reason, "requested")
        for text in "fail", "panic":
            assert_equal(assert_raises(TApplicationException, client.run, text).type, TApplicationException.INTERNAL_ERROR)
        client.fire(nonce)
        assert_equal(client.run("fired"), nonce)
    second = Second.Client(protocol, TMultiplexedProtocol(protocol, "Second"))
    assert_equal(second.check(True), None)
    assert_equal(assert_raises(Refusal, second.check, False).reason, "not ok")


def run_case(case):
    url, protocol, envelope = case.split()
    try:
        transport = open_transport(url)
        check_all_features(create_protocol(transport, protocol, envelope), case)
        transport.close()
        return True
    except Exception:
        print(case, traceback.format_exc(limit=-3))
        return False


if __name__ == "__main__":
    print(sum(map(run_case, sys.stdin.read().splitlines())), "passed")
