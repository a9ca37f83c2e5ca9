"""Runs libzmq sockets for the tests: one JSON request a line, and one reply."""
import json
import sys

import zmq
from zmq.auth.thread import ThreadAuthenticator

context, sockets = zmq.Context(), {}
zap = ThreadAuthenticator(context)
zap.start()
zap.configure_plain(passwords={"ann": "s3cret"})


def run_operation(op, name, args):
    if op == "open":
        s = sockets[name] = context.socket(getattr(zmq, args[0]))
        s.linger, s.rcvtimeo, s.sndtimeo, s.reconnect_ivl = 0, 5000, 5000, 5
        return []
    s = sockets[name]
    if op == "int":
        s.set(getattr(zmq, args[0]), int(args[1]))
    elif op == "text":
        s.set(getattr(zmq, args[0]), args[1].encode())
    elif op == "bind":
        s.bind(args[0])
        return [s.last_endpoint.decode()]
    elif op == "connect":
        s.connect(args[0])
    elif op == "send":
        s.send_multipart([a.encode() for a in args])
    elif op == "recv":
        return [f.decode() for f in s.recv_multipart()]
    elif op == "poll":
        s.poll(0)
    elif op == "close":
        sockets.pop(name).close()
    return []


for line in sys.stdin:
    try:
        reply = {"Frames": run_operation(*json.loads(line))}
    except Exception as error:
        reply = {"Error": repr(error)}
    print(json.dumps(reply), flush=True)
