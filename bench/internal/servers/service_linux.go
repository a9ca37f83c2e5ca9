package servers

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/uwsgi"
)

// ServicePath is the path of a request to the realistic service.
const ServicePath = "/api/v1/stores/48213/items"

const serviceItemCount = 10

type serviceItem struct {
	ID      int      `json:"id"`
	StoreID int      `json:"store_id"`
	Name    string   `json:"name"`
	Price   float64  `json:"price"`
	InStock bool     `json:"in_stock"`
	Tags    []string `json:"tags"`
}

var serviceItemTags = []string{"furniture", "office"}

// NewServiceHandler returns the realistic service: a router, typical middleware, an access log and a JSON
// response. It uses nothing of Baton's.
func NewServiceHandler() http.Handler {
	router := chi.NewRouter()
	router.Use(middleware.RequestID, newAccessLog(slog.New(slog.NewJSONHandler(io.Discard, nil))), middleware.Recoverer, middleware.Timeout(30*time.Second))
	router.Get("/api/v1/stores/{storeID}/items", handleListItems)
	return router
}

func newAccessLog(logger *slog.Logger) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			start, recorder := time.Now(), middleware.NewWrapResponseWriter(w, r.ProtoMajor)
			next.ServeHTTP(recorder, r)
			logger.LogAttrs(r.Context(), slog.LevelInfo, "request",
				slog.String("id", middleware.GetReqID(r.Context())), slog.String("method", r.Method), slog.String("path", r.URL.Path),
				slog.String("remote", r.RemoteAddr), slog.String("user_agent", r.UserAgent()),
				slog.Int("status", recorder.Status()), slog.Int("bytes", recorder.BytesWritten()), slog.Duration("duration", time.Since(start)))
		})
	}
}

func handleListItems(w http.ResponseWriter, r *http.Request) {
	storeID, err := strconv.Atoi(chi.URLParam(r, "storeID"))
	if err != nil {
		http.Error(w, "storeID is not an integer", http.StatusBadRequest)
		return
	}
	items := make([]serviceItem, serviceItemCount)
	for i := range items {
		items[i] = serviceItem{ID: i + 1, StoreID: storeID, Name: "Swivel chair", Price: 49.5 + float64(i), InStock: i%3 != 0, Tags: serviceItemTags}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(items) // the client detects a truncated response
}

func addServiceServers(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	return addAppFactories(registry, "service/", map[string]appFactory{
		"handler": func(c *tls.Config) child.ServeFunc {
			return (&uwsgi.Server{Handler: uwsgi.HTTP(NewServiceHandler()), TLSConfig: c}).ListenAndServeHTTP
		},
		"std": func(c *tls.Config) child.ServeFunc {
			return serveWithTLS(c, (&http.Server{Handler: NewServiceHandler()}).Serve)
		},
	})
}
