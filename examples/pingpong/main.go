// Pingpong calls the other member of an exclusive topic. Start examples/exchange, and then two instances of
// pingpong.
//
//	PASSWORD=secret pingpong -user ann
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/baton/baton/examples/internal/component"
	"github.com/baton/baton/mesh"
)

func main() {
	topic := flag.String("topic", "exchange://127.0.0.1:7100/table", "the topic's `address`")
	user := flag.String("user", "ann", "the username; the environment variable PASSWORD holds its password")
	interval := flag.Duration("every", time.Second, "the time between pings")
	flag.Parse()
	// One worker handles the peer's call while the other waits for a reply.
	opts := &mesh.Options{Username: *user, Password: os.Getenv("PASSWORD"), Workers: 2}
	component.Main(opts, func(_ context.Context, c *mesh.Component) error {
		peer, err := c.NewPair(*topic, func(_ context.Context, m mesh.Message[string]) (string, error) {
			return fmt.Sprintf("pong from %s to %s", *user, m.From), nil
		}, nil)
		if err != nil {
			return err
		}
		c.Every(*interval, func(ctx context.Context) {
			reply, err := peer.Call(ctx, "ping")
			if err != nil {
				fmt.Println(err)
				return
			}
			fmt.Printf("%q\n", reply)
		})
		return nil
	})
}
