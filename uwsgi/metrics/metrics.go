package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/baton/baton/uwsgi"
)

// A scalarMetric is a metric with no label of its own.
type scalarMetric struct {
	name, help string
	kind       prometheus.ValueType
	value      float64
}

func newGauge(name string, value int, help string) scalarMetric {
	return scalarMetric{name, help, prometheus.GaugeValue, float64(value)}
}

func newCounter(name string, value uint64, help string) scalarMetric {
	return scalarMetric{name, help, prometheus.CounterValue, float64(value)}
}

func listScalarMetrics(s *uwsgi.Stats) []scalarMetric {
	d := &s.Dispatcher
	return []scalarMetric{
		newGauge("connections_open", s.Conns, "Connections that are open."),
		newCounter("connections_accepted_total", s.Accepted, "Connections that were accepted."),
		newGauge("requests_in_flight", s.InFlight, "Requests whose handlers are running."),
		newCounter("requests_shed_total", s.Shed, "Requests that were rejected at MaxInFlight."),
		newCounter("requests_timed_out_total", s.TimedOut, "Requests that exceeded RequestTimeout."),
		newCounter("handler_panics_total", s.Panics, "Handlers that panicked."),
		newCounter("response_bytes_total", s.BytesOut, "Bytes of response bodies."),

		newGauge("dispatcher_max_workers", d.MaxWorkers, "The limit on running user tasks."),
		newGauge("dispatcher_workers", d.Workers, "Goroutines in the set of workers."),
		newGauge("dispatcher_running_workers", d.Running, "Workers that are running a user task."),
		newGauge("dispatcher_queued_jobs", d.Queued, "Tasks that wait for a worker."),
		newGauge("dispatcher_watches", d.Watches, "Descriptors that are watched."),
		newGauge("dispatcher_timers", d.Timers, "Timers that are armed."),
		newGauge("dispatcher_blocking_jobs", d.Blocking, "Offloaded work that waits or runs."),
		newCounter("dispatcher_polls_total", d.Polls, "Returns from the poller."),
		newCounter("dispatcher_events_total", d.Events, "Events that the poller reported."),
		newCounter("dispatcher_runs_total", d.Runs, "Tasks that were started."),
		newCounter("dispatcher_handovers_total", d.Handovers, "Wake-ups of a follower or a new worker, to poll or to run a task."),
		newCounter("dispatcher_panics_total", d.Panics, "Tasks that panicked or called runtime.Goexit."),
	}
}
