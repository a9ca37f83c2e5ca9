// Shop is one of several instances behind nginx. They discover each other through Redis, and process each
// customer's orders in sequence. The elected leader publishes the order count under the name "sales".
//
//	redis-server --appendonly yes
//	shop -redis redis://127.0.0.1:6379 -upload shop.ini
//	shop -redis redis://127.0.0.1:6379 -addr 127.0.0.1:3031    # and one on 3032, behind nginx.conf
//	curl -d tea http://127.0.0.1:8080/orders/ann
//	curl http://127.0.0.1:8080/status
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/config"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/redisstore"
	"github.com/baton/baton/net/lifecycle"
	"github.com/baton/baton/uwsgi"
)

var (
	redisURL   = flag.String("redis", "redis://127.0.0.1:6379", "the `URL` of Redis")
	addr       = flag.String("addr", "127.0.0.1:3031", "the `address` that nginx forwards requests to")
	host       = flag.String("host", "127.0.0.1", "the host at which other instances connect to this one")
	configFile = flag.String("config", "", "this instance's own INI `file`")
	uploadFile = flag.String("upload", "", "load this INI `file` into the central store, and exit")

	allowDataLoss = flag.Bool("allow-data-loss", false, "store orders on a Redis with appendonly no")
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	store, err := redisstore.Open(ctx, *redisURL, &redisstore.Options{AllowDataLoss: *allowDataLoss})
	if err != nil {
		return err
	}
	defer store.Close()
	node, err := coord.Join(ctx, store, &coord.Options{App: "shop", Addr: *addr})
	if err != nil {
		return err
	}
	defer node.Close()
	if *uploadFile != "" {
		return config.Upload(ctx, node, *uploadFile)
	}
	interval, err := loadReportInterval(ctx, node)
	if err != nil {
		return err
	}
	c, err := mesh.New(&mesh.Options{ID: node.ID(), Node: node, Host: *host})
	if err != nil {
		return err
	}
	s := &shop{node: node, orders: node.Queue("orders", nil), component: c, reportInterval: interval}
	err = s.start(ctx)
	if err == nil {
		err = lifecycle.Run(ctx, nil, lifecycle.Endpoint{Addr: *addr, Server: &uwsgi.Server{Handler: uwsgi.HTTP(s.newRouter())}})
	}
	return errors.Join(err, c.Close())
}

func loadReportInterval(ctx context.Context, node *coord.Node) (time.Duration, error) {
	const key = "report_every"
	settings, err := config.Load(ctx, &config.Options{Component: "shop", File: *configFile, Node: node})
	if err != nil {
		return 0, err
	}
	interval, err := settings.Get(key, 5*time.Second)
	if err != nil {
		return 0, err
	}
	if interval <= 0 {
		return 0, fmt.Errorf("%s in %s is %v; it must be positive", key, settings.Source(key), interval)
	}
	log.Printf("%s is %v, from %s", key, interval, settings.Source(key))
	return interval, nil
}
