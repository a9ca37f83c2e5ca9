package net_test

import (
	"bytes"
	"fmt"
	"io"
	stdnet "net"

	"github.com/baton/baton/net"
)

// This server answers each line in upper case. While a line is incomplete, its
// connection waits with no goroutine.
func Example() {
	server := &net.Server{Handler: net.HandlerFunc(func(s net.Stream) error {
		input, _ := s.Pending()
		line := input[:bytes.IndexByte(input, '\n')+1]
		s.Discard(len(line))
		return s.WriteLater(bytes.ToUpper(line))
	})}
	l, err := stdnet.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	client, err := stdnet.Dial("tcp", l.Addr().String())
	if err != nil {
		panic(err)
	}
	defer client.Close()
	fmt.Fprint(client, "one\ntwo\n")
	_ = client.(*stdnet.TCPConn).CloseWrite()
	reply, _ := io.ReadAll(client)
	fmt.Printf("%s", reply)
	// Output:
	// ONE
	// TWO
}
