package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"

	"connectrpc.com/connect/v2"

	"github.com/baton/baton/examples/grpc/calculatorpb"
)

// calculator implements calculator.proto. Its methods may block: each call is a task of its own.
type calculator struct{}

func (calculator) Negate(_ context.Context, n *calculatorpb.Number) (*calculatorpb.Number, error) {
	if n.Value == math.MinInt64 {
		return nil, connect.Errorf(connect.CodeOutOfRange, "the negation of value %d overflows int64", n.Value)
	}
	return &calculatorpb.Number{Value: -n.Value}, nil
}

func (calculator) CountTo(_ context.Context, n *calculatorpb.Number, stream calculatorpb.CalculatorCountToServerStream) error {
	for i := range n.Value {
		// Send blocks while the client does not read, and fails when it cancels the call.
		err := stream.Send(&calculatorpb.Number{Value: i + 1})
		if err != nil {
			return err
		}
	}
	return nil
}

func (calculator) Sum(_ context.Context, stream calculatorpb.CalculatorSumServerStream) (*calculatorpb.Number, error) {
	return sumStream(stream.Receive, func(*calculatorpb.Number) error { return nil })
}

func (calculator) Accumulate(_ context.Context, stream calculatorpb.CalculatorAccumulateServerStream) error {
	_, err := sumStream(stream.Receive, stream.Send)
	return err
}

// sumStream adds numbers until receive returns io.EOF, and calls report with each running total.
func sumStream(receive func() (*calculatorpb.Number, error), report func(*calculatorpb.Number) error) (*calculatorpb.Number, error) {
	total := new(calculatorpb.Number)
	for {
		n, err := receive()
		if errors.Is(err, io.EOF) {
			return total, nil
		}
		if err != nil {
			return nil, err
		}
		sum := total.Value + n.Value
		if (sum < total.Value) != (n.Value < 0) {
			return nil, connect.Errorf(connect.CodeOutOfRange, "adding value %d to %d overflows int64", n.Value, total.Value)
		}
		total.Value = sum
		err = report(total)
		if err != nil {
			return nil, err
		}
	}
}

// handleNegate is the REST form of Negate.
func handleNegate(w http.ResponseWriter, r *http.Request) {
	value, err := strconv.ParseInt(r.PathValue("value"), 10, 64)
	if err != nil {
		http.Error(w, fmt.Sprintf("value %q is not an int64", r.PathValue("value")), http.StatusBadRequest)
		return
	}
	result, err := calculator{}.Negate(r.Context(), &calculatorpb.Number{Value: value})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, "{\"value\": %d}\n", result.Value)
}
