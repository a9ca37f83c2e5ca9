// Stats computes means and standard deviations on workers behind a broker.
//
//	stats broker -front tcp://127.0.0.1:7001 -back tcp://127.0.0.1:7002
//	stats worker -connect tcp://127.0.0.1:7002
//	stats client -connect tcp://127.0.0.1:7001 1 2 3
//
// Any REQ socket can be the client: it sends {"values":[1,2,3]} as one frame.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/baton/baton/examples/internal/component"
	"github.com/baton/baton/mesh"
)

const defaultFrontend, defaultBackend = "tcp://127.0.0.1:7001", "tcp://127.0.0.1:7002"

type sample struct {
	Values []*float64 `json:"values"` // pointers, to distinguish null from 0
}

type summary struct {
	Mean  float64 `json:"mean"`
	Stdev float64 `json:"stdev"` // of the population
}

func main() {
	command := component.PopCommand()
	frontend := flag.String("front", defaultFrontend, "the broker's frontend endpoint, for clients")
	backend := flag.String("back", defaultBackend, "the broker's backend endpoint, for workers")
	connect := flag.String("connect", "", "the broker's backend endpoint for a worker, or its frontend endpoint for a client")
	flag.Parse()
	component.Main(nil, func(ctx context.Context, c *mesh.Component) error {
		switch command {
		case "broker":
			broker, err := c.NewBroker(*frontend, *backend, nil)
			if err == nil {
				fmt.Println("front", broker.Addr(), "back", broker.BackAddr())
			}
			return err
		case "worker":
			_, err := c.Work(cmp.Or(*connect, defaultBackend), computeSummary, nil)
			return err
		case "client":
			defer c.Stop()
			return requestSummary(ctx, c, cmp.Or(*connect, defaultFrontend), flag.Args())
		default:
			return fmt.Errorf("unknown command %q: the commands are broker, worker and client", command)
		}
	})
}

func computeSummary(_ context.Context, m mesh.Message[sample]) (summary, error) {
	values := m.Value.Values
	if len(values) == 0 || slices.Contains(values, nil) {
		return summary{}, errors.New(`"values" must be a non-empty list of numbers`)
	}
	var maxMagnitude, mean, sumOfSquares float64
	for _, v := range values {
		maxMagnitude = max(maxMagnitude, math.Abs(*v))
	}
	// This is Welford's algorithm. Scaling by a power of two is exact, and prevents the squares from
	// overflowing.
	_, exponent := math.Frexp(maxMagnitude)
	for i, v := range values {
		scaled := math.Ldexp(*v, -exponent)
		delta := scaled - mean
		mean += delta / float64(i+1)
		sumOfSquares += delta * (scaled - mean)
	}
	return summary{math.Ldexp(mean, exponent), math.Ldexp(math.Sqrt(sumOfSquares/float64(len(values))), exponent)}, nil
}

func requestSummary(ctx context.Context, c *mesh.Component, address string, numbers []string) error {
	if len(numbers) == 0 {
		numbers = []string{"1", "2", "3"}
	}
	var request sample
	for _, text := range numbers {
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return err
		}
		request.Values = append(request.Values, &value)
	}
	client, err := c.NewClient[sample, summary](address, nil)
	if err != nil {
		return err
	}
	reply, err := client.Call(ctx, request)
	if err == nil {
		fmt.Printf("of %v: mean %g, stdev %g\n", numbers, reply.Mean, reply.Stdev)
	}
	return err
}
