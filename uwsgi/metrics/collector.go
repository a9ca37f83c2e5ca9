package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton/baton/uwsgi"
)

// A Source is a server that has statistics, such as a uwsgi.Server or a thriftsrv.Server.
type Source interface {
	Stats() uwsgi.Stats
}

// NewCollector returns a collector for source. name becomes the label "server", and
// must differ among the servers of one registry. Each scrape calls Stats once.
func NewCollector(name string, source Source) prometheus.Collector {
	newDesc := func(metric, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("baton_"+metric, help, labels, prometheus.Labels{"server": name})
	}
	c := &collector{
		stats:    source.Stats,
		requests: newDesc("requests_total", "Requests that have ended, by the class of their status, or left if the client disconnected.", "class"),
		latency:  newDesc("request_duration_seconds", "Time in the handler, for the requests that reached it."),
	}
	for _, f := range listScalarMetrics(new(uwsgi.Stats)) {
		c.scalars = append(c.scalars, newDesc(f.name, f.help))
	}
	return c
}

type collector struct {
	stats             func() uwsgi.Stats
	scalars           []*prometheus.Desc // in the order of listScalarMetrics
	requests, latency *prometheus.Desc
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range c.scalars {
		ch <- desc
	}
	ch <- c.requests
	ch <- c.latency
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	s := c.stats()
	for i, f := range listScalarMetrics(&s) {
		ch <- prometheus.MustNewConstMetric(c.scalars[i], f.kind, f.value)
	}
	for digit := 1; digit < len(s.ByClass); digit++ {
		ch <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(s.ByClass[digit]), strconv.Itoa(digit)+"xx")
	}
	ch <- prometheus.MustNewConstMetric(c.requests, prometheus.CounterValue, float64(s.Left), "left")
	ch <- prometheus.MustNewConstHistogram(c.latency, s.Latency.Count(), s.Latency.Seconds, getCumulativeBuckets(&s.Latency))
}

// getCumulativeBuckets omits the last bucket, which Prometheus derives from the count.
func getCumulativeBuckets(h *uwsgi.Histogram) map[float64]uint64 {
	buckets, sum := make(map[float64]uint64, len(h.Counts)), uint64(0)
	for i, count := range h.Counts[:len(h.Counts)-1] {
		sum += count
		// Duration.Seconds rounds twice, which would give labels such as 1.0485760000000001.
		buckets[float64(h.Bound(i))/1e9] = sum
	}
	return buckets
}
