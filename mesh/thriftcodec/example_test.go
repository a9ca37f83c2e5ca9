package thriftcodec_test

import (
	"context"
	"fmt"
	"log"

	"github.com/baton/baton/examples/ipservice/iplookup"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/thriftcodec"
)

func Example() {
	ctx, opts := context.Background(), &mesh.PortOptions{Codec: thriftcodec.Codec{Compact: true}}
	c, err := mesh.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	server, err := c.Serve("tcp://127.0.0.1:0", func(_ context.Context, m mesh.Message[*iplookup.Term]) (*iplookup.Term, error) {
		return &iplookup.Term{ID: m.Value.ID, Name: "Lisbon"}, nil
	}, opts)
	if err != nil {
		log.Fatal(err)
	}
	client, err := c.NewClient[*iplookup.Term, iplookup.Term](server.Addr(), opts)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer c.Stop()
		term, err := client.Call(ctx, &iplookup.Term{ID: 7})
		fmt.Println(term.ID, term.Name, err)
	}()
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: 7 Lisbon <nil>
}
