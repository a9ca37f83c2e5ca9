package zmtp_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"time"

	"github.com/baton/baton/mesh/zmtp"
)

func Example() {
	server, err := zmtp.New(zmtp.Router, &zmtp.Options{
		Handler: func(from *zmtp.Peer, m zmtp.Message) {
			// A REQ's message is its identity, an empty frame and the body.
			if len(m) == 3 {
				_ = from.Send(nil, bytes.ToUpper(m[2])) // the client may have disconnected
			}
		},
	})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	endpoint, err := server.Bind("tcp://127.0.0.1:*")
	if err != nil {
		log.Panic(err)
	}

	client, err := zmtp.New(zmtp.Req, nil)
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()
	if err := client.Connect(endpoint); err != nil {
		log.Panic(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := client.Send(ctx, []byte("hello")); err != nil {
		log.Panic(err)
	}
	reply, err := client.Recv(ctx)
	fmt.Printf("%s %v\n", reply, err)
	// Output: [HELLO] <nil>
}
