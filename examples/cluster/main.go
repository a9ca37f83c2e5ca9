// Cluster is an interactive shell for one instance of a service. Start several with -redis URL, against a
// Redis that runs as redis-server --appendonly yes.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/redisstore"
)

const usage = `commands: quit, members, leader, get KEY, set KEY VALUE, add COUNTER [N], subscribe CHANNEL,
unsubscribe CHANNEL, publish CHANNEL TEXT, send QUEUE SESSION TEXT, receive QUEUE, lock NAME, unlock NAME`

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	var opts coord.Options
	var storeOpts redisstore.Options
	var url *string // nil selects the in-memory store; an empty URL is an error
	flag.Func("redis", "the `URL` of Redis; without it, the store is in memory", func(s string) error { url = &s; return nil })
	flag.StringVar(&opts.App, "app", "cluster", "the application's name")
	flag.StringVar(&opts.ID, "id", "", "this instance's name (default random)")
	flag.StringVar(&opts.Addr, "addr", "", "the address to publish")
	flag.DurationVar(&opts.TTL, "ttl", 5*time.Second, "the lease TTL: how long leases remain valid after a crash")
	flag.BoolVar(&storeOpts.AllowDataLoss, "allow-data-loss", false, "store data on a Redis with appendonly no")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store := coord.NewMemory()
	if url != nil {
		redis, err := redisstore.Open(ctx, *url, &storeOpts)
		if err != nil {
			return err
		}
		defer redis.Close()
		store = redis
	}
	node, err := coord.Join(ctx, store, &opts)
	if err != nil {
		return err
	}
	defer node.Close()
	node.WatchMembers(printMemberEvent)
	go func() {
		_ = node.Campaign(ctx, "shell", func(term context.Context, token int64) { // returns when the node closes
			fmt.Println("elected with token", token)
			<-term.Done()
		})
	}()

	done := make(chan error, 1)
	sh := shell{node: node, locks: map[string]*coord.Lease{}, subscriptions: map[string]func(){}}
	go func() { done <- sh.readCommands(ctx) }()
	select {
	case err = <-done:
	case <-ctx.Done():
	}
	return err
}

func printMemberEvent(e coord.Event) {
	state := "down"
	if e.Up {
		state = "up"
	}
	fmt.Println(state, e.ID, e.Data)
}

type shell struct {
	node          *coord.Node
	locks         map[string]*coord.Lease
	subscriptions map[string]func() // the unsubscribe function of each channel
}

// readCommands runs each line of standard input as a command, until "quit" or EOF.
func (s shell) readCommands(ctx context.Context) error {
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() && strings.TrimSpace(input.Text()) != "quit" {
		words := strings.Fields(input.Text())
		if len(words) == 0 {
			continue
		}
		reply, err := s.runCommand(ctx, words[0], words[1:])
		if err != nil {
			fmt.Println("error:", err)
			continue
		}
		fmt.Println(reply)
	}
	return input.Err()
}

func (s shell) runCommand(ctx context.Context, command string, args []string) (reply string, err error) {
	joinArgs := func(from int) []byte { return []byte(strings.Join(args[from:], " ")) }
	switch n := len(args); {
	case command == "members" && n == 0:
		members, err := s.node.Members(ctx)
		return fmt.Sprint("members ", members), err
	case command == "leader" && n == 0:
		id, err := s.node.Leader(ctx, "shell")
		if id == "" {
			return "no leader", err
		}
		return "leader " + id, err
	case command == "get" && n == 1:
		value, found, err := s.node.Get(ctx, args[0])
		if !found {
			return "not found", err
		}
		return "value " + string(value), err
	case command == "set" && n >= 2:
		return "ok", s.node.Put(ctx, args[0], joinArgs(1))
	case command == "add" && (n == 1 || n == 2):
		delta, err := strconv.ParseInt(append(args, "1")[1], 10, 64)
		if err != nil {
			return "", err
		}
		sum, err := s.node.Add(ctx, args[0], delta)
		return fmt.Sprint("counter ", sum), err
	case command == "subscribe" && n == 1:
		if s.subscriptions[args[0]] == nil {
			s.subscriptions[args[0]], err = s.node.Subscribe(ctx, args[0], func(m []byte) { fmt.Println("message", args[0], string(m)) })
		}
		return "subscribed", err
	case command == "unsubscribe" && n == 1:
		if stop := s.subscriptions[args[0]]; stop != nil {
			stop()
		}
		delete(s.subscriptions, args[0])
		return "unsubscribed", nil
	case command == "publish" && n >= 2:
		return "published", s.node.Publish(ctx, args[0], joinArgs(1))
	case command == "send" && n >= 3:
		return "sent", s.node.Queue(args[0], nil).Send(ctx, coord.Message{Session: args[1], Body: joinArgs(2)})
	case command == "receive" && n == 1:
		queue := s.node.Queue(args[0], nil)
		deliveries, err := queue.Poll(ctx, 1)
		if len(deliveries) == 0 {
			return "empty", err
		}
		return fmt.Sprintf("received %s %s", deliveries[0].Session, deliveries[0].Body), queue.Ack(ctx, deliveries...)
	case command == "lock" && n == 1:
		lease, remaining, err := s.node.TryLock(ctx, args[0])
		if errors.Is(err, coord.ErrHeld) {
			return fmt.Sprint("busy for ", remaining.Round(time.Millisecond)), nil
		}
		if err != nil {
			return "", err
		}
		s.locks[args[0]] = lease
		return fmt.Sprint("locked with token ", lease.Token()), nil
	case command == "unlock" && n == 1:
		lease := s.locks[args[0]]
		if lease == nil {
			return "", fmt.Errorf("this instance does not hold the lock %q", args[0])
		}
		delete(s.locks, args[0])
		return "unlocked", lease.Unlock(ctx)
	}
	return "", errors.New(usage)
}
