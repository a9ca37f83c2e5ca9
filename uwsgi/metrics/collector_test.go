package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/metrics"
)

type fixedSource uwsgi.Stats

func (f fixedSource) Stats() uwsgi.Stats { return uwsgi.Stats(f) }

func scrape(t *testing.T, sources map[string]fixedSource) string {
	t.Helper()
	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	for name, source := range sources {
		testbed.RequireNoError(t, registry.Register(metrics.NewCollector(name, source)))
	}
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	if page.Code != http.StatusOK {
		t.Fatal(page.Body)
	}
	return page.Body.String()
}

func TestCollectorReportsEachServerSeparately(t *testing.T) {
	page := scrape(t, map[string]fixedSource{"b": {Conns: 99}, "a": {
		Conns: 1, InFlight: 2, Accepted: 3, ByClass: [6]uint64{2: 4, 5: 5}, Left: 6, Shed: 7, TimedOut: 8, Panics: 9, BytesOut: 10,
		Latency:    uwsgi.Histogram{Counts: [24]uint64{0: 1, 16: 2, 23: 4}, Seconds: 1.5},
		Dispatcher: dispatcher.Stats{Queued: 11, Runs: 12},
	}})
	for line := range strings.Lines(`connections_open{server="b"} 99
		connections_open{server="a"} 1
		requests_in_flight{server="a"} 2
		connections_accepted_total{server="a"} 3
		requests_total{class="2xx",server="a"} 4
		requests_total{class="5xx",server="a"} 5
		requests_total{class="left",server="a"} 6
		requests_shed_total{server="a"} 7
		requests_timed_out_total{server="a"} 8
		handler_panics_total{server="a"} 9
		response_bytes_total{server="a"} 10
		dispatcher_queued_jobs{server="a"} 11
		dispatcher_runs_total{server="a"} 12
		request_duration_seconds_bucket{server="a",le="1.6e-05"} 1
		request_duration_seconds_bucket{server="a",le="1.048576"} 3
		request_duration_seconds_bucket{server="a",le="+Inf"} 7
		request_duration_seconds_sum{server="a"} 1.5`) {
		if expected := "baton_" + strings.TrimSpace(line) + "\n"; !strings.Contains(page, expected) {
			t.Errorf("the page lacks %q", expected)
		}
	}
}

func TestNamesFollowPrometheusRules(t *testing.T) {
	problems, err := promlint.New(strings.NewReader(scrape(t, map[string]fixedSource{"a": {}}))).Lint()
	if err != nil || len(problems) > 0 {
		t.Fatal(problems, err)
	}
}
