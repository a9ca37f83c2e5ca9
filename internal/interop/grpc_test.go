package interop

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

// messageSizes are below and above the default frame size and the default windows.
var messageSizes = []int{0, 13, 20_000, 70_000, 3 << 20}

func newMessage(size int) *message { return wrapperspb.Bytes(testbed.NewPayload(size, size)) }

// newCallContext returns a context that prevents a failing test from hanging.
func newCallContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	t.Cleanup(cancel)
	return ctx
}

func startStream(ctx context.Context, t *testing.T, client *grpc.ClientConn, streamType connect.StreamType) grpc.ClientStream {
	t.Helper()
	stream, err := client.NewStream(ctx, &grpc.StreamDesc{
		ClientStreams: streamType != connect.StreamTypeServer,
		ServerStreams: streamType != connect.StreamTypeClient,
	}, procedure)
	testbed.RequireNoError(t, err)
	return stream
}

func expectMessage(t *testing.T, stream grpc.ClientStream, expected *message) {
	t.Helper()
	got := new(message)
	err := stream.RecvMsg(got)
	if err != nil || !bytes.Equal(got.Value, expected.Value) {
		t.Fatalf("received %d bytes with error %v; expected the payload of %d bytes", len(got.Value), err, len(expected.Value))
	}
}

func expectEndOfStream(t *testing.T, stream grpc.ClientStream) {
	t.Helper()
	err := stream.RecvMsg(new(message))
	if !errors.Is(err, io.EOF) {
		t.Fatalf("the stream ended with error %v; expected io.EOF", err)
	}
}

func expectCode(t *testing.T, err error, expected codes.Code) {
	t.Helper()
	if status.Code(err) != expected {
		t.Fatalf("the error is %v; expected the code %v", err, expected)
	}
}

func TestGRPCUnaryCallsShareConnection(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		client, ctx := r.start(t, connect.StreamTypeUnary, echoOneMessage), newCallContext(t)
		var calls sync.WaitGroup
		for _, size := range slices.Repeat(messageSizes, 3) {
			calls.Go(func() {
				request, response := newMessage(size), new(message)
				err := client.Invoke(ctx, procedure, request, response)
				if err != nil || !bytes.Equal(response.Value, request.Value) {
					t.Errorf("the echo of %d bytes has %d, with error %v", size, len(response.Value), err)
				}
			})
		}
		calls.Wait()
	})
}

func TestGRPCServerStreamDeliversEachMessageBeforeTheNext(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		responses := make(chan *message, 1)
		client := r.start(t, connect.StreamTypeServer, func(_ context.Context, stream connect.ServerStream) error {
			err := stream.Receive(new(message))
			for response := range responses {
				err = errors.Join(err, stream.Send(response))
			}
			return err
		})
		stream := startStream(newCallContext(t), t, client, connect.StreamTypeServer)
		testbed.RequireNoError(t, errors.Join(stream.SendMsg(new(message)), stream.CloseSend()))
		for _, size := range messageSizes {
			responses <- newMessage(size)
			expectMessage(t, stream, newMessage(size))
		}
		close(responses)
		expectEndOfStream(t, stream)
	})
}

func TestGRPCClientStream(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		client := r.start(t, connect.StreamTypeClient, func(_ context.Context, stream connect.ServerStream) error {
			joined := new(message)
			err := forEachMessage(stream, func(request *message) error {
				joined.Value = append(joined.Value, request.Value...)
				return nil
			})
			return errors.Join(err, stream.Send(joined))
		})
		stream, expected := startStream(newCallContext(t), t, client, connect.StreamTypeClient), new(message)
		for _, size := range messageSizes {
			testbed.RequireNoError(t, stream.SendMsg(newMessage(size)))
			expected.Value = append(expected.Value, newMessage(size).Value...)
		}
		testbed.RequireNoError(t, stream.CloseSend())
		expectMessage(t, stream, expected)
	})
}

func TestGRPCBidirectionalStreamAlternates(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		stream := startStream(newCallContext(t), t, r.start(t, connect.StreamTypeBidi, echoEachMessage), connect.StreamTypeBidi)
		for _, size := range messageSizes {
			testbed.RequireNoError(t, stream.SendMsg(newMessage(size)))
			expectMessage(t, stream, newMessage(size))
		}
		testbed.RequireNoError(t, stream.CloseSend())
		expectEndOfStream(t, stream)
	})
}

func expectDetailedError(t *testing.T, err error, trailer metadata.MD) {
	t.Helper()
	expectCode(t, err, codes.ResourceExhausted)
	got := status.Convert(err)
	if got.Message() != errorText || len(got.Details()) != 1 || !slices.Equal(trailer["x-reason"], []string{"quota"}) {
		t.Fatalf("the error has the message %q, the details %v and the trailer %v", got.Message(), got.Details(), trailer)
	}
}

func TestGRPCErrorBeforeFirstMessageHasTrailers(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		client := r.start(t, connect.StreamTypeUnary, failWithDetail)
		// The method reads no request, so the larger ones are still being sent.
		for _, size := range messageSizes {
			var trailer metadata.MD
			err := client.Invoke(newCallContext(t), procedure, newMessage(size), new(message), grpc.Trailer(&trailer))
			expectDetailedError(t, err, trailer)
		}
		expectCode(t, client.Invoke(newCallContext(t), procedure+"Missing", new(message), new(message)), codes.Unimplemented)
	})
}

func TestGRPCErrorEndsOpenStreamWithTrailers(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		client := r.start(t, connect.StreamTypeBidi, func(ctx context.Context, stream connect.ServerStream) error {
			err := echoOneMessage(ctx, stream)
			if err != nil {
				return err
			}
			return failWithDetail(ctx, stream)
		})
		stream := startStream(newCallContext(t), t, client, connect.StreamTypeBidi)
		testbed.RequireNoError(t, stream.SendMsg(newMessage(13)))
		expectMessage(t, stream, newMessage(13))
		err := stream.RecvMsg(new(message))
		expectDetailedError(t, err, stream.Trailer())
	})
}

func TestGRPCMetadataCrossesInBothDirections(t *testing.T) {
	sent := metadata.MD{"x-repeated": {"a", "b"}, "x-data-bin": {"\x00\xff\r\n"}, "x-long": {strings.Repeat("x", 2000)}}
	forEachRoute(t, func(t *testing.T, r route) {
		client := r.start(t, connect.StreamTypeUnary, func(ctx context.Context, stream connect.ServerStream) error {
			call, _ := connect.CallInfoForServerContext(ctx)
			for key := range sent {
				call.ResponseHeader().SetValues(key, call.RequestHeader().Values(key))
				call.ResponseTrailer().SetValues(key, call.RequestHeader().Values(key))
			}
			return echoOneMessage(ctx, stream)
		})
		// The second call uses HPACK's dynamic tables.
		for range 2 {
			var header, trailer metadata.MD
			ctx := metadata.NewOutgoingContext(newCallContext(t), sent)
			testbed.RequireNoError(t, client.Invoke(ctx, procedure, new(message), new(message), grpc.Header(&header), grpc.Trailer(&trailer)))
			for key, expected := range sent {
				if !slices.Equal(header[key], expected) || !slices.Equal(trailer[key], expected) {
					t.Errorf("%s is %.40q in the header and %.40q in the trailer; expected %.40q", key, header[key], trailer[key], expected)
				}
			}
		}
	})
}

func TestGRPCCancellationEndsOnlyItsOwnCall(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		ended := make(chan error, 2)
		client := r.start(t, connect.StreamTypeBidi, func(ctx context.Context, stream connect.ServerStream) error {
			err := echoEachMessage(ctx, stream)
			if err != nil {
				<-ctx.Done()
				ended <- ctx.Err()
			}
			return err
		})
		ctx, cancel := context.WithCancel(newCallContext(t))
		defer cancel()
		cancelled, other := startStream(ctx, t, client, connect.StreamTypeBidi), startStream(newCallContext(t), t, client, connect.StreamTypeBidi)
		testbed.RequireNoError(t, cancelled.SendMsg(newMessage(13)))
		expectMessage(t, cancelled, newMessage(13))
		cancel()
		expectCode(t, cancelled.RecvMsg(new(message)), codes.Canceled)
		err := testbed.Receive(t, ended, "the method's context to end")
		if !errors.Is(err, context.Canceled) {
			t.Errorf("the method's context ended with %v; expected context.Canceled", err)
		}
		testbed.RequireNoError(t, errors.Join(other.SendMsg(newMessage(13)), other.CloseSend()))
		expectMessage(t, other, newMessage(13))
		expectEndOfStream(t, other)
	})
}

func TestGRPCDeadlineReachesMethodAndEndsCall(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		hasDeadline := make(chan bool, 1)
		client := r.start(t, connect.StreamTypeUnary, func(ctx context.Context, _ connect.ServerStream) error {
			_, ok := ctx.Deadline()
			<-ctx.Done()
			select {
			case hasDeadline <- ok:
			default:
			}
			return ctx.Err()
		})
		// On a slow machine, a short deadline may expire before the method starts.
		testbed.WaitUntil(t, "a method's context has ended", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			expectCode(t, client.Invoke(ctx, procedure, new(message), new(message)), codes.DeadlineExceeded)
			return len(hasDeadline) > 0
		})
		if !<-hasDeadline {
			t.Error("the method's context has no deadline")
		}
	})
}

func TestShutdownLetsOpenGRPCStreamFinish(t *testing.T) {
	forEachRoute(t, func(t *testing.T, r route) {
		server := newGRPCServer(connect.StreamTypeBidi, func(ctx context.Context, stream connect.ServerStream) error {
			err := stream.Send(newMessage(1))
			<-uwsgi.Draining(ctx)
			return errors.Join(err, stream.Send(newMessage(2)), echoEachMessage(ctx, stream))
		})
		ctx := newCallContext(t)
		stream := startStream(ctx, t, r.connect(t, server), connect.StreamTypeBidi)
		expectMessage(t, stream, newMessage(1))
		shutdownErr := make(chan error, 1)
		go func() { shutdownErr <- server.Shutdown(ctx) }()
		expectMessage(t, stream, newMessage(2))
		testbed.RequireNoError(t, errors.Join(stream.SendMsg(newMessage(70_000)), stream.CloseSend()))
		expectMessage(t, stream, newMessage(70_000))
		expectEndOfStream(t, stream)
		testbed.RequireNoError(t, testbed.Receive(t, shutdownErr, "Shutdown to return"))
	})
}
