package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/baton/baton/bench/internal/load"
)

// runRecordCommand saves one Thrift call that the user's own client sends.
func runRecordCommand(ctx context.Context, args []string) error {
	flags := newFlagSet("record")
	addr := flags.String("listen", "127.0.0.1:9099", "the `address` to listen on")
	files, err := parseArgs(flags, args)
	if err != nil {
		return err
	}
	if len(files) != 1 {
		return fmt.Errorf("record takes one output file, but got %d arguments", len(files))
	}
	l, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	defer l.Close()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	fmt.Printf("Make one call to %s, over HTTP or on the socket. No response is sent.\n", l.Addr())
	conn, err := l.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	call, err := readThriftCall(bufio.NewReader(conn))
	if err != nil {
		return fmt.Errorf("the received data is not a Thrift call: %w", err)
	}
	fmt.Printf("Saving %d bytes. Replay them with: load -thrift %s URL\n", len(call), files[0])
	return os.WriteFile(files[0], call, 0o600)
}

func readThriftCall(conn *bufio.Reader) (call []byte, err error) {
	var source io.Reader = conn
	if start, _ := conn.Peek(len("POST ")); string(start) == "POST " {
		request, err := http.ReadRequest(conn)
		if err != nil {
			return nil, err
		}
		source = request.Body
	}
	for chunk := make([]byte, 1<<20); ; {
		n, readErr := source.Read(chunk)
		call = append(call, chunk[:n]...)
		_, err = load.ParseThriftMessage(call)
		if !errors.Is(err, load.ErrIncomplete) || readErr != nil {
			return call, err
		}
	}
}
