// Albums looks up an artist's albums.
//
//	albums serve
//	albums find Joni Mitchell
package main

import (
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/baton/baton/examples/internal/component"
	"github.com/baton/baton/mesh"
)

type query struct {
	Artist string `json:"artist"`
}

type album struct {
	Title string `json:"title"`
	Year  int    `json:"year"`
}

var albumsByArtist = map[string][]album{
	"joni mitchell": {{"Blue", 1971}, {"Hejira", 1976}},
	"miles davis":   {{"Kind of Blue", 1959}, {"In a Silent Way", 1969}},
}

func main() {
	command := component.PopCommand()
	addr := flag.String("addr", "tcp://127.0.0.1:7000", "the server's `address`")
	flag.Parse()
	component.Main(nil, func(ctx context.Context, c *mesh.Component) error {
		switch command {
		case "serve":
			_, err := c.Serve(*addr, findAlbums, nil)
			return err
		case "find":
			defer c.Stop()
			client, err := c.NewClient[query, []album](*addr, nil)
			if err != nil {
				return err
			}
			albums, err := client.Call(ctx, query{strings.Join(flag.Args(), " ")})
			for _, a := range albums {
				fmt.Println(a.Year, a.Title)
			}
			return err
		default:
			return fmt.Errorf("unknown command %q: the commands are serve and find", command)
		}
	})
}

func findAlbums(_ context.Context, m mesh.Message[query]) ([]album, error) {
	albums, found := albumsByArtist[strings.ToLower(m.Value.Artist)]
	if !found {
		return nil, fmt.Errorf("no albums by %q", m.Value.Artist)
	}
	return albums, nil
}
