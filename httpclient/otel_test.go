package httpclient_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/contrib/instrumentation/net/http/httptrace/otelhttptrace"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/baton/baton/internal/testbed"
)

// describeSpans returns a sorted line for each span that was started: its ancestry, status, events and attributes.
func describeSpans(recorder *tracetest.SpanRecorder) (lines []string) {
	paths := make(map[trace.SpanID]string)
	for _, span := range recorder.Started() {
		path := paths[span.Parent().SpanID()] + "/" + span.Name()
		paths[span.SpanContext().SpanID()] = path
		var properties []string
		for _, attribute := range span.Attributes() {
			value := attribute.Value.String()
			if attribute.Key == otelhttptrace.HTTPLocalAddr || attribute.Key == otelhttptrace.HTTPConnectionIdleTime {
				value = "(varies)"
			}
			properties = append(properties, string(attribute.Key)+"="+value)
		}
		slices.Sort(properties)
		for _, event := range span.Events() {
			properties = append(properties, "event "+event.Name)
		}
		lines = append(lines, fmt.Sprintf("%s ended=%t %v %q", path, !span.EndTime().IsZero(), span.Status(), properties))
	}
	slices.Sort(lines)
	return lines
}

func TestOpenTelemetrySpansMatchNetHTTP(t *testing.T) {
	testbed.CheckLeaks(t)
	fixture := newTraceFixture(t)
	for name, scenario := range fixture.scenarios {
		t.Run(name, func(t *testing.T) {
			recordSpans := func(base http.RoundTripper) []string {
				recorder := tracetest.NewSpanRecorder()
				transport := otelhttp.NewTransport(base,
					otelhttp.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))),
					otelhttp.WithClientTrace(func(ctx context.Context) *httptrace.ClientTrace { return otelhttptrace.NewClientTrace(ctx) }))
				for range 2 {
					sendAndDiscard(transport, fixture.newRequest(t.Context(), scenario, new(eventLog)))
				}
				return describeSpans(recorder)
			}
			standard, converted := newTransportPair(t, cmp.Or(scenario.source, new(http.Transport)), fixture.resolver)
			expected, got := recordSpans(standard), recordSpans(converted)
			if !slices.Equal(got, expected) || !strings.Contains(strings.Join(got, ""), "/http.getconn/http.connect") {
				t.Errorf("spans:\n%s\n\nnet/http's:\n%s", strings.Join(got, "\n"), strings.Join(expected, "\n"))
			}
		})
	}
}
