"""Sends oneways after the server has shut down its write side. Input and arguments are as for client.py."""

import select
import sys

from client import open_transport, create_protocol
from sample import Sample

connections = []
for case in sys.stdin.read().splitlines():
    url, protocol, envelope = case.split()
    transport = open_transport(url)
    client = Sample.Client(create_protocol(transport, protocol, envelope))
    client.run("open")
    connections.append((transport, client))

connections[0][1].fire("all open")
for transport, client in connections:
    select.select([transport.handle], [], [])
    for _ in range(3):
        client.fire("during the drain")
    transport.close()
