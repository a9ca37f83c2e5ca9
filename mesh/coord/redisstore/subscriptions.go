package redisstore

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/baton/baton/internal/backoff"
)

// resubscribeDelay is the maximum delay between a connection failure and the next attempt to subscribe.
const resubscribeDelay = 150 * time.Millisecond

// A subscriptionManager multiplexes all of a store's subscriptions on one connection. Only its run goroutine
// sends SUBSCRIBE and UNSUBSCRIBE, so the commands for a channel are never reordered.
type subscriptionManager struct {
	client  rueidis.Client
	addr    serverAddress
	log     *slog.Logger
	wakeup  chan struct{}
	stop    context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex // guards the fields below, and is held while listeners are called
	channels map[string]*channelState
	dirty    map[string]struct{} // channels that got their first listener or lost their last
}

type channelState struct {
	listeners map[*listener]struct{}
	active    bool // the server has confirmed the subscription
}

type listener struct {
	onReady   func()
	onMessage func(string)
}

func newSubscriptionManager(client rueidis.Client, addr serverAddress, log *slog.Logger) *subscriptionManager {
	ctx, stop := context.WithCancel(context.Background())
	m := &subscriptionManager{
		client: client, addr: addr, log: log, wakeup: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{}),
		channels: make(map[string]*channelState), dirty: make(map[string]struct{}),
	}
	go m.run(ctx)
	return m
}

func (m *subscriptionManager) close() {
	m.stop()
	<-m.stopped
}

func (m *subscriptionManager) subscribe(channel string, l *listener) (cancel func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	state := m.channels[channel]
	if state == nil {
		state = &channelState{listeners: make(map[*listener]struct{})}
		m.channels[channel] = state
	}
	state.listeners[l] = struct{}{}
	if state.active {
		l.onReady()
	} else {
		m.markDirty(channel)
	}
	return sync.OnceFunc(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(state.listeners, l)
		if len(state.listeners) == 0 {
			m.markDirty(channel)
		}
	})
}

// markDirty makes the run goroutine update the subscription to channel. The caller must hold m.mu.
func (m *subscriptionManager) markDirty(channel string) {
	m.dirty[channel] = struct{}{}
	select {
	case m.wakeup <- struct{}{}:
	default:
	}
}

func (m *subscriptionManager) run(ctx context.Context) {
	defer close(m.stopped)
	for warned := false; ; {
		select {
		case <-m.wakeup: // there is no connection until it is needed
		case <-ctx.Done():
			return
		}
		didSubscribe, err := m.serveConnection(ctx)
		if ctx.Err() != nil {
			return
		}
		if didSubscribe || !warned {
			m.log.Warn("redisstore: subscriptions are interrupted; broadcasts are lost until they resume", "addr", m.addr, "error", rewriteError(err))
			warned = true
		}
		m.reset()
		select {
		case <-time.After(backoff.Jitter(resubscribeDelay)):
		case <-ctx.Done():
		}
	}
}

// reset marks every subscription as inactive, after the connection has failed.
func (m *subscriptionManager) reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.dirty)
	for channel, state := range m.channels {
		state.active = false
		if len(state.listeners) == 0 {
			delete(m.channels, channel)
		} else {
			m.markDirty(channel)
		}
	}
}

// serveConnection uses one connection until it fails.
func (m *subscriptionManager) serveConnection(ctx context.Context) (didSubscribe bool, err error) {
	conn, _ := m.client.Dedicate()
	defer conn.Close() // which also releases it
	// The address may still resolve to a demoted primary. In a Cluster every node gets every message.
	if m.client.Mode() != rueidis.ClientModeCluster {
		err := conn.Do(ctx, conn.B().Eval().Script(readSources(readChecks)).Numkeys(0).Build()).Error()
		if err != nil && !rueidis.IsRedisNil(err) {
			return false, err
		}
	}
	disconnected := conn.SetPubSubHooks(rueidis.PubSubHooks{OnMessage: m.dispatchMessage})
	for {
		toSubscribe, toUnsubscribe := m.diffSubscriptions()
		if len(toUnsubscribe) > 0 {
			if err := conn.Do(ctx, conn.B().Unsubscribe().Channel(toUnsubscribe...).Build()).Error(); err != nil {
				return didSubscribe, err
			}
		}
		if len(toSubscribe) > 0 {
			if err := conn.Do(ctx, conn.B().Subscribe().Channel(toSubscribe...).Build()).Error(); err != nil {
				return didSubscribe, err
			}
			m.markActive(toSubscribe)
			didSubscribe = true
		}
		select {
		case <-m.wakeup:
		case err := <-disconnected:
			return didSubscribe, cmp.Or(err, io.EOF)
		case <-ctx.Done():
			return didSubscribe, ctx.Err()
		}
	}
}

// diffSubscriptions returns the dirty channels whose subscription must change, and clears m.dirty.
func (m *subscriptionManager) diffSubscriptions() (toSubscribe, toUnsubscribe []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for channel := range m.dirty {
		if state := m.channels[channel]; len(state.listeners) == 0 {
			delete(m.channels, channel)
			if state.active {
				toUnsubscribe = append(toUnsubscribe, channel)
			}
		} else if !state.active {
			toSubscribe = append(toSubscribe, channel)
		}
	}
	clear(m.dirty)
	return toSubscribe, toUnsubscribe
}

func (m *subscriptionManager) markActive(channels []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, channel := range channels {
		state := m.channels[channel]
		state.active = true
		for l := range state.listeners {
			l.onReady()
		}
	}
}

func (m *subscriptionManager) dispatchMessage(message rueidis.PubSubMessage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if state := m.channels[message.Channel]; state != nil {
		for l := range state.listeners {
			l.onMessage(message.Message)
		}
	}
}
