package statsocket_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net"

	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/statsocket"
)

func ExampleNewServer() {
	app := new(uwsgi.Server)
	stats := statsocket.NewServer(app)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() { _ = stats.Serve(l) }()

	// This is what uwsgitop does.
	conn, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	var report struct{ Workers []struct{ Status string } }
	if err := json.NewDecoder(conn).Decode(&report); err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Workers, conn.Close(), stats.Close())
	// Output: [{idle}] <nil> <nil>
}
