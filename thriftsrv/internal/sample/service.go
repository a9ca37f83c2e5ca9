// Package sample is the service that thriftsrv's tests call. All but this file
// is generated from sample.thrift, by Thrift 0.22.
package sample

//go:generate thrift --gen go:skip_remote -out .. sample.thrift
//go:generate gofmt -w .

import (
	"context"
	"errors"

	"github.com/apache/thrift/lib/go/thrift"
)

// A StubFunc replaces the default behaviour of the methods run and fire.
type StubFunc func(ctx context.Context, text string) (string, error)

// NewProcessor registers Sample and Second under those names, and Sample as the default service. stub may be
// nil.
func NewProcessor(stub StubFunc) *thrift.TMultiplexedProcessor {
	p := thrift.NewTMultiplexedProcessor()
	s := NewService(stub)
	p.RegisterDefault(NewSampleProcessor(s))
	p.RegisterProcessor("Sample", NewSampleProcessor(s))
	p.RegisterProcessor("Second", NewSecondProcessor(s))
	return p
}

// A Service implements Sample and Second.
type Service struct {
	stub  StubFunc
	fired chan string
}

// NewService returns a Service. stub may be nil.
func NewService(stub StubFunc) *Service {
	return &Service{stub: stub, fired: make(chan string, 16)}
}

// Echo returns value.
func (*Service) Echo(_ context.Context, value *Value) (*Value, error) {
	if value.Text == "invalid result" {
		value.Choice = &Choice{} // a union with no field set cannot be written
	}
	return value, nil
}

// Run calls the stub. Without one it returns text, except for the values below.
func (s *Service) Run(ctx context.Context, text string) (string, error) {
	if s.stub != nil {
		return s.stub(ctx, text)
	}
	switch text {
	case "reject":
		return "", &Refusal{Reason: "requested"}
	case "fail":
		return "", errors.New("undeclared")
	case "panic":
		panic("boom")
	case "fired":
		select {
		case text = <-s.fired:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return text, nil
}

// Fire calls Run. Without a stub, it stores the result for Run("fired").
func (s *Service) Fire(ctx context.Context, text string) error {
	text, err := s.Run(ctx, text)
	if s.stub == nil && err == nil {
		s.fired <- text
	}
	return err
}

// Check returns the declared exception unless ok.
func (*Service) Check(_ context.Context, ok bool) error {
	if !ok {
		return &Refusal{Reason: "not ok"}
	}
	return nil
}
