// This program generated format1.txt. It fills an empty Redis with every kind of key, and prints the keys.
// Run it from a checkout of the release whose data is to be recorded:
//
//	go run generate_format1.go REDIS_URL > format1.txt
package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/config"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/redisstore"
)

// longTTL keeps the recorded expiry times in the future.
const longTTL = 80 * 365 * 24 * time.Hour

var ctx = context.Background()

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: generate_format1 REDIS_URL")
	}
	store := must(redisstore.Open(ctx, os.Args[1], nil))
	client := store.Client()
	if keyCount := must(client.Do(ctx, client.B().Dbsize().Build()).AsInt64()); keyCount > 0 {
		log.Fatalf("the database has %d keys, and must be empty", keyCount)
	}
	node := must(coord.Join(ctx, store, &coord.Options{App: "shop", ID: "old", Addr: "192.0.2.1:80", TTL: longTTL}))
	writeValues(node)
	writeLeases(node, client)
	writeQueue(node)
	component := registerNames(node)
	printKeys(client)
	check(component.Close())
}

func writeValues(node *coord.Node) {
	check(node.Put(ctx, "greeting", []byte("hello")))
	check(node.Put(ctx, "empty", nil))
	check(node.Put(ctx, "a {b}:%\xff", []byte("\x00\xff\r\n")))
	must(node.Add(ctx, "large", 1<<62+1))
	must(node.Add(ctx, "negative", -7))

	directory := must(os.MkdirTemp("", "format1"))
	defer os.RemoveAll(directory)
	path := filepath.Join(directory, "settings.ini")
	check(os.WriteFile(path, []byte("timeout = 30s\nworkers = 1\n[worker]\nworkers = 4\ntown = Łódź\n"), 0o600))
	check(config.Upload(ctx, node, path))
}

func writeLeases(node *coord.Node, client rueidis.Client) {
	// A last token that is ahead of the clock, as after the clock has stepped back. Only then does the next
	// token depend on the stored one.
	tokenKey := fmt.Sprintf("baton:1:shop:{%02x}:token", byte(crc32.ChecksumIEEE([]byte("released"))))
	check(client.Do(ctx, client.B().Set().Key(tokenKey).Value("8000000000000000").Build()).Error())
	check(must(node.Lock(ctx, "released")).Unlock(ctx))
	must(node.Lock(ctx, "held"))

	elected := make(chan struct{})
	go node.Campaign(ctx, "election", func(term context.Context, _ int64) { close(elected); <-term.Done() })
	<-elected
	must(node.Register(ctx, "caches", "first", "data with spaces"))
	must(node.Register(ctx, "caches", "second", ""))
}

func writeQueue(node *coord.Node) {
	queue := node.Queue("orders", &coord.QueueOptions{ClaimTTL: longTTL, DedupWindow: longTTL})
	// sendAndClaim adds two messages to session, and claims the first through q.
	sendAndClaim := func(q *coord.Queue, session string) *coord.Delivery {
		check(queue.Send(ctx,
			coord.Message{Session: session, ID: session + "-1", Body: []byte("first")},
			coord.Message{Session: session, Body: []byte("second")}))
		return must(q.Poll(ctx, 1))[0]
	}
	sendAndClaim(queue, "claimed")
	check(queue.Nack(ctx, longTTL, sendAndClaim(queue, "delayed")))
	singleAttempt := node.Queue("orders", &coord.QueueOptions{MaxAttempts: 1})
	check(singleAttempt.Nack(ctx, 0, sendAndClaim(singleAttempt, "discarded")))
	check(singleAttempt.Nack(ctx, 0, sendAndClaim(singleAttempt, "released")))
	acked := sendAndClaim(queue, "acked")
	sendAndClaim(node.Queue("orders", &coord.QueueOptions{ClaimTTL: time.Second}), "expired")
	check(queue.Ack(ctx, acked))
	check(queue.Send(ctx, coord.Message{Session: "ready", Body: []byte("\x00\xff")}))
	check(queue.Send(ctx, coord.Message{Body: []byte("no session")}))
}

func registerNames(node *coord.Node) *mesh.Component {
	component := must(mesh.New(&mesh.Options{ID: "component", Node: node, Host: "127.0.0.1"}))
	must(component.Serve("echo", func(context.Context, mesh.Message[string]) (string, error) { return "", nil }, nil))
	must(component.NewPublisher[string]("prices", nil))
	must(component.Beat(time.Hour, nil))
	return component
}

// printKeys prints the commands that recreate each key.
func printKeys(client rueidis.Client) {
	run := func(command string, args ...string) rueidis.RedisResult {
		return client.Do(ctx, client.B().Arbitrary(command).Args(args...).Build())
	}
	for _, key := range slices.Sorted(slices.Values(must(run("KEYS", "*").AsStrSlice()))) {
		switch keyType := must(run("TYPE", key).ToString()); keyType {
		case "string":
			fmt.Printf("SET %q %q\n", key, must(run("GET", key).ToString()))
		case "hash":
			fields := must(run("HGETALL", key).AsStrMap())
			for _, field := range slices.Sorted(maps.Keys(fields)) {
				fmt.Printf("HSET %q %+q %+q\n", key, field, fields[field])
			}
		case "zset":
			for _, entry := range must(run("ZRANGE", key, "0", "-1", "WITHSCORES").AsZScores()) {
				fmt.Printf("ZADD %q \"%.0f\" %q\n", key, entry.Score, entry.Member)
			}
		default:
			log.Fatalf("the key %s has the unexpected type %s", key, keyType)
		}
		if ttl := must(run("PTTL", key).AsInt64()); ttl > 0 {
			fmt.Printf("PEXPIRE %q \"%d\"\n", key, ttl)
		}
	}
}
