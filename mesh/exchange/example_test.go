package exchange_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/exchange"
)

func Example() {
	broker, err := exchange.New(&exchange.Options{Authenticate: exchange.Users{"ann": {Password: "secret"}}.Authenticate})
	if err != nil {
		log.Fatal(err)
	}
	bound, err := broker.Bind("tcp://127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	topic := strings.Replace(bound, "tcp://", "exchange://", 1) + "/news"

	c, err := mesh.New(&mesh.Options{Username: "ann", Password: "secret"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = c.Subscribe(topic, func(_ context.Context, m mesh.Message[string]) {
		fmt.Println(m.From, "says", m.Value)
		c.Stop()
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	news, err := c.NewPublisher[string](topic, nil)
	if err != nil {
		log.Fatal(err)
	}
	err = news.Publish(context.Background(), "hello")
	if err == nil {
		err = c.Run(context.Background())
	}
	err = errors.Join(err, broker.Close())
	if err != nil {
		log.Fatal(err)
	}
	// Output: ann says hello
}
