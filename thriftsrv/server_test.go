package thriftsrv_test

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/thriftsrv"
)

func TestServeRejectsNilProcessorAndClosesListener(t *testing.T) {
	server, listener := new(thriftsrv.Server), testbed.Listen(t, "tcp")
	for _, err := range []error{server.Serve(listener), server.ListenAndServe("tcp", "127.0.0.1:0")} {
		if err == nil || !strings.Contains(err.Error(), "Server.Processor is nil") {
			t.Errorf("the error is %v, expected it to name Server.Processor", err)
		}
	}
	if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("closing the listener again returned %v, expected net.ErrClosed", err)
	}
}
