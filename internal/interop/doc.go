// Package interop tests Baton's HTTP/2 server with h2spec and with grpc-go's client. It is a
// module of its own, so that Baton's users depend on neither.
package interop
