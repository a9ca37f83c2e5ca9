
# This is appended to the client in docs/exchange.md.
def expect_error(socket, code, text, *frames):
    response = send_request(socket, *frames)
    assert response[0] == b"ERROR" and response[2] == code and text in response[3], response


expect_error(connect(), b"denied", b"password", b"LOGIN", b"1", b"ann", b"wrong")
expect_error(connect(), b"denied", b"LOGIN first", b"JOIN", b"1", b"news", b"fanout", b"")
a, b, c = log_in(), log_in(), log_in()
for member in a, b:
    assert send_request(member, b"JOIN", b"1", b"pair", b"exclusive", b"")[0] == b"OK"
expect_error(c, b"conflict", b"two members", b"JOIN", b"1", b"pair", b"exclusive", b"")

a.send_multipart([b"CALL", b"mine", b"pair", b"", b"", b"ping"])
verb, call, topic, sender, timeout, envelope, body = b.recv_multipart()
expect_error(c, b"unknown", b"no such call", b"REPLY", call, b"forged")
b.send_multipart([b"REPLY", call, b"pong"])
assert a.recv_multipart() == [b"REPLY", b"mine", b"pong"]
expect_error(b, b"unknown", b"late", b"REPLY", call, b"again")

expect_error(c, b"malformed", b"unknown verb", b"HELLO")
expect_error(c, b"malformed", b"frames", b"CALL", b"1")
assert send_request(c, b"CALL", b"1", b"double", b"", b"", b"1")[2] == b"2"
print("the broker still serves")
