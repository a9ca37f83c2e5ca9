package mesh_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/baton/baton/mesh"
)

func Example() {
	ctx := context.Background()
	c, err := mesh.New(nil)
	if err != nil {
		log.Fatal(err)
	}
	server, err := c.Serve("tcp://127.0.0.1:0", func(_ context.Context, m mesh.Message[string]) (string, error) {
		return strings.ToUpper(m.Value), nil
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	client, err := c.NewClient[string, string](server.Addr(), nil)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		defer c.Stop()
		fmt.Println(client.Call(ctx, "hello"))
	}()
	if err := c.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: HELLO <nil>
}
