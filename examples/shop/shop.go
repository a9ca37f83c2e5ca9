package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/coord"
)

const (
	salesName     = "sales"   // the name that the leader publishes under
	orderCountKey = "handled" // the store key of the order count
)

type shop struct {
	node           *coord.Node
	orders         *coord.Queue
	component      *mesh.Component
	reportInterval time.Duration
	sales          atomic.Int64 // the last count that the leader published
}

// start starts the background goroutines, which exit when the component and the node close.
func (s *shop) start(ctx context.Context) error {
	_, err := s.component.Subscribe(salesName, func(_ context.Context, m mesh.Message[int64]) { s.sales.Store(m.Value) }, nil)
	if err == nil {
		go func() { _ = s.component.Run(ctx) }()
		go func() { _ = s.orders.Consume(ctx, s.handleOrder) }()
		go func() { _ = s.node.Campaign(ctx, "reporter", s.publishSales) }()
	}
	return err
}

// handleOrder may receive an order again after a crash, so a production service would deduplicate by the
// order's ID.
func (s *shop) handleOrder(ctx context.Context, order *coord.Delivery) error {
	orderCount, err := s.node.Add(ctx, orderCountKey, 1)
	if err == nil {
		log.Printf("order %d: %q for %q", orderCount, order.Body, order.Session)
	}
	return err
}

// publishSales publishes the order count periodically while this instance is the leader, which is until term
// is cancelled.
func (s *shop) publishSales(term context.Context, _ int64) {
	publisher, err := s.component.NewPublisher[int64](salesName, nil)
	if err != nil {
		log.Print(err)
		return
	}
	defer publisher.Close()
	log.Print("leading")
	timer := s.component.Every(s.reportInterval, func(context.Context) {
		orderCount, err := s.node.Add(term, orderCountKey, 0)
		if err == nil {
			err = publisher.Publish(term, orderCount)
		}
		if err != nil {
			log.Print(err)
		}
	})
	defer timer.Stop()
	<-term.Done()
}

func (s *shop) newRouter() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/{customer}", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		order := coord.Message{Session: r.PathValue("customer"), ID: r.Header.Get("Idempotency-Key"), Body: body}
		if err := s.orders.Send(r.Context(), order); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	})
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, r *http.Request) {
		members, err := s.node.Members(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(map[string]int64{"instances": int64(len(members)), "sales": s.sales.Load()}) // the client may have disconnected
	})
	return mux
}
