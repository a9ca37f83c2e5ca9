// Fanout publishes a line to all subscribers of a topic, or to those with a tag. Start examples/exchange
// first.
//
//	PASSWORD=secret fanout listen -tag eu
//	PASSWORD=secret fanout say -tag eu good morning
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/baton/baton/examples/internal/component"
	"github.com/baton/baton/mesh"
)

func main() {
	command := component.PopCommand()
	topic := flag.String("topic", "exchange://127.0.0.1:7100/news", "the topic's `address`")
	user := flag.String("user", "ann", "the username; the environment variable PASSWORD holds its password")
	tag := flag.String("tag", "", "for listen, the subscriber's tag; for say, the tag of the recipients")
	flag.Parse()
	component.Main(&mesh.Options{Username: *user, Password: os.Getenv("PASSWORD")}, func(ctx context.Context, c *mesh.Component) error {
		switch command {
		case "listen":
			_, err := c.Subscribe(*topic, func(_ context.Context, m mesh.Message[string]) {
				fmt.Printf("%s: %q\n", m.From, m.Value)
			}, &mesh.PortOptions{Tag: *tag})
			if err == nil {
				fmt.Println("listening")
			}
			return err
		case "say":
			defer c.Stop()
			publisher, err := c.NewPublisher[string](*topic, nil)
			if err != nil {
				return err
			}
			return publisher.PublishTo(ctx, *tag, strings.Join(flag.Args(), " "))
		default:
			return fmt.Errorf("unknown command %q: the commands are listen and say", command)
		}
	})
}
