package messaging

import (
	"encoding/binary"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The gRPC baselines use a relay on grpc-go's streams, with one topic and no authentication.
var (
	MeasureGRPCPubSub MeasureFunc = pubSubFactory(openGRPCPubSub).measure
	MeasureGRPCCalls  MeasureFunc = rpcFactory(openGRPCService).measure
)

type grpcMessage = wrapperspb.BytesValue

// A relay forwards each message from a "sender" stream to every "member" stream, and the reverse.
type relay struct {
	mu      sync.RWMutex // guards streams
	streams map[string][]grpc.ServerStream
}

func (rl *relay) newStreamDesc(name, peerRole string) grpc.StreamDesc {
	return grpc.StreamDesc{StreamName: name, ServerStreams: true, ClientStreams: true, Handler: func(_ any, from grpc.ServerStream) error {
		rl.mu.Lock()
		rl.streams[name] = append(rl.streams[name], from)
		rl.mu.Unlock()
		err := from.SendHeader(nil)
		for err == nil {
			p := new(grpcMessage)
			err = from.RecvMsg(p)
			rl.mu.RLock()
			targets := rl.streams[peerRole]
			rl.mu.RUnlock()
			for i := 0; i < len(targets) && err == nil; i++ {
				err = targets[i].SendMsg(p)
			}
		}
		return err
	}}
}

// startRelay starts a relay, and returns a function that opens a stream with the given role on a new
// connection.
func startRelay(fx *fixture) (join func(role string, receive func(grpc.ClientStream, *grpcMessage)) grpc.ClientStream) {
	rl, server := &relay{streams: map[string][]grpc.ServerStream{}}, grpc.NewServer()
	streamDescs := []grpc.StreamDesc{rl.newStreamDesc("sender", "member"), rl.newStreamDesc("member", "sender")}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "relay", Streams: streamDescs}, nil)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fx.addCleanup(server.Stop)
	if fx.check(err) {
		go func() { fx.check(server.Serve(listener)) }()
	}
	return func(role string, receive func(grpc.ClientStream, *grpcMessage)) grpc.ClientStream {
		if !fx.check(nil) {
			return nil
		}
		conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		if !fx.check(err) {
			return nil
		}
		fx.addCloser(conn.Close)
		stream, err := conn.NewStream(fx.ctx, &streamDescs[0], "/relay/"+role)
		if err == nil {
			_, err = stream.Header() // returns once the relay has registered the stream
		}
		if fx.check(err) {
			go func() {
				for p := new(grpcMessage); fx.check(stream.RecvMsg(p)); p = new(grpcMessage) {
					receive(stream, p)
				}
			}()
		}
		return stream
	}
}

func openGRPCPubSub(fx *fixture, receivers []func([]byte)) func([]byte) error {
	join := startRelay(fx)
	for _, receive := range receivers {
		join("member", func(_ grpc.ClientStream, p *grpcMessage) { receive(p.Value) })
	}
	sender := join("sender", nil)
	return func(body []byte) error { return sender.SendMsg(&grpcMessage{Value: body}) }
}

func openGRPCService(fx *fixture) func([]byte) ([]byte, error) {
	const idSize = 8
	var mu, sendMu sync.Mutex // mu guards lastID and pendingCalls; sendMu serializes SendMsg
	var lastID uint64
	join, pendingCalls := startRelay(fx), map[uint64]chan []byte{}
	join("member", func(s grpc.ClientStream, p *grpcMessage) { fx.check(s.SendMsg(p)) })
	client := join("sender", func(_ grpc.ClientStream, p *grpcMessage) {
		id := binary.BigEndian.Uint64(p.Value)
		mu.Lock()
		defer mu.Unlock()
		pendingCalls[id] <- p.Value[idSize:]
		delete(pendingCalls, id)
	})
	return func(body []byte) ([]byte, error) {
		reply := make(chan []byte, 1)
		mu.Lock()
		lastID++
		id := lastID
		pendingCalls[id] = reply
		mu.Unlock()
		sendMu.Lock()
		fx.check(client.SendMsg(&grpcMessage{Value: append(binary.BigEndian.AppendUint64(make([]byte, 0, idSize+len(body)), id), body...)}))
		sendMu.Unlock()
		select {
		case body = <-reply:
			return body, nil
		case <-fx.ctx.Done():
			return nil, fx.ctx.Err()
		}
	}
}
