package servers

import (
	"io"
	"log"
	"net"
	"os"
)

// BackendEnvVar is the environment variable that holds the address of the backend that an implementation
// calls.
const BackendEnvVar = "BATON_BENCH_BACKEND"

var backendPool = make(chan net.Conn, 1024)

// callBackend sends one byte to an echo server and reads it back.
func callBackend() {
	if err := roundTrip(backendPool, os.Getenv(BackendEnvVar), "?", 1); err != nil {
		log.Fatal(err)
	}
}

// roundTrip sends request to a unix socket and reads the response, with the standard net package, as a
// database driver would.
func roundTrip(pool chan net.Conn, addr, request string, responseSize int) (err error) {
	var conn net.Conn
	select {
	case conn = <-pool:
	default:
		conn, err = net.Dial("unix", addr)
	}
	if err == nil {
		_, err = io.WriteString(conn, request)
	}
	if err == nil {
		_, err = io.ReadFull(conn, make([]byte, responseSize))
	}
	if err == nil {
		pool <- conn
	}
	return err
}
