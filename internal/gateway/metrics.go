package gateway

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/redoubt-sandbox/redoubt/internal/fault"
	"github.com/redoubt-sandbox/redoubt/internal/fleet"
	"github.com/redoubt-sandbox/redoubt/internal/wire"
)

// metrics has no label whose values a client or a sandbox can choose.
type metrics struct {
	requests, calls *prometheus.CounterVec
	durations       *prometheus.HistogramVec
	sandboxes       *prometheus.GaugeVec
	handler         http.Handler
}

func newMetrics(inProgress func() float64) *metrics {
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "redoubt_http_requests_total", Help: "Requests that were answered."}, []string{"route", "status"}),
		calls:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "redoubt_calls_total", Help: "Calls of primitives that have ended."}, []string{"method", "outcome"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "redoubt_call_duration_seconds", Help: "How long they took.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 11),
		}, []string{"method"}),
		sandboxes: prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "redoubt_sandboxes", Help: "Sandboxes that exist."}, []string{"status"}),
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		m.requests, m.calls, m.durations, m.sandboxes,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "redoubt_http_requests_in_flight", Help: "Requests in progress."}, inProgress),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	m.handler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return m
}

func (m *metrics) answered(route string, status int) {
	m.requests.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

func (m *metrics) called(method string, err error, took time.Duration) {
	if methods()[method] == nil {
		method = "other"
	}
	outcome := "ok"
	if err != nil {
		switch code := fault.From(err).Code; code { // a guest could send any
		case fault.Invalid, fault.NotFound, fault.Denied, fault.Cancelled:
			outcome = string(code)
		default:
			outcome = "error"
		}
	}
	m.calls.WithLabelValues(method, outcome).Inc()
	m.durations.WithLabelValues(method).Observe(took.Seconds())
}

func (g *gateway) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	records, err := g.fleet.List(fleet.Filter{})
	if err != nil {
		return err
	}
	counts := map[string]float64{}
	for _, record := range records {
		counts[record.Status]++
	}
	for _, status := range []string{wire.StatusCreating, wire.StatusRunning, wire.StatusStopped, wire.StatusError} {
		g.metrics.sandboxes.WithLabelValues(status).Set(counts[status])
	}
	g.metrics.handler.ServeHTTP(w, r)
	return nil
}
