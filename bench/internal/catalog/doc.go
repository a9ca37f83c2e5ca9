// Package catalog is the generated code of the service that the Thrift suite calls.
package catalog

//go:generate thrift --gen go:skip_remote -out .. catalog.thrift
//go:generate gofmt -w .
