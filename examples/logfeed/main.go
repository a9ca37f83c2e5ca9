// Logfeed publishes nginx's access log, and prints it in subscribers. It requires this log format:
//
//	log_format feed escape=json '{"client":"$remote_addr","request":"$request","status":"$status"}';
//
//	tail -F access.log | logfeed publish
//	logfeed subscribe
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/baton/baton/examples/internal/component"
	"github.com/baton/baton/mesh"
)

type logEntry struct {
	Client  string `json:"client"`
	Request string `json:"request"`
	Status  string `json:"status"` // a string, since nginx can write 000, which is not a valid JSON number
}

func main() {
	command := component.PopCommand()
	addr := flag.String("addr", "tcp://127.0.0.1:7003", "the publisher's `address`")
	flag.Parse()
	component.Main(nil, func(ctx context.Context, c *mesh.Component) error {
		switch command {
		case "publish":
			publisher, err := c.NewPublisher[logEntry](*addr, nil)
			if err == nil {
				go func() { publishInput(ctx, publisher); c.Stop() }()
			}
			return err
		case "subscribe":
			_, err := c.Subscribe(*addr, func(_ context.Context, m mesh.Message[logEntry]) {
				fmt.Printf("%q\n", []string{m.Value.Status, m.Value.Client, m.Value.Request})
			}, nil)
			return err
		default:
			return fmt.Errorf("unknown command %q: the commands are publish and subscribe", command)
		}
	})
}

func publishInput(ctx context.Context, publisher *mesh.Publisher[logEntry]) {
	lines := bufio.NewScanner(os.Stdin)
	for lineNumber := 1; lines.Scan(); lineNumber++ {
		var e logEntry
		err := json.Unmarshal(lines.Bytes(), &e)
		if err == nil {
			err = publisher.Publish(ctx, e)
		}
		if err != nil {
			log.Printf("line %d: %v", lineNumber, err)
		}
	}
	if err := lines.Err(); err != nil {
		log.Print(err)
	}
}
