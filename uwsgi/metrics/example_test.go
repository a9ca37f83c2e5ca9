package metrics_test

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/metrics"
)

func ExampleNewCollector() {
	server := new(uwsgi.Server)
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector("shop", server))

	// A program serves promhttp.HandlerFor(registry, promhttp.HandlerOpts{}) instead.
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(families[0].GetName(), families[0].GetMetric()[0].GetLabel()[0].GetValue())
	// Output: baton_connections_accepted_total shop
}
