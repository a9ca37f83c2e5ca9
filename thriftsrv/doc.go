// Package thriftsrv serves the processors that Apache's Thrift compiler generates, unchanged, and runs its
// clients.
//
// A Handler serves Thrift over HTTP: behind nginx, on a uwsgi.Server's HTTP listener, or under any net/http
// server. A Server serves it directly on a socket. Both detect the binary, compact, JSON and THeader
// encodings, framed or unframed, from a call's first bytes, and reply in the same encoding.
//
// A method may block, and may retain its arguments and its context. The context is cancelled when the client
// disconnects, and works with Var, Header and AddHeader.
//
// Generated code starts a goroutine and a ticker for each call, to detect a disconnect. This package does not
// need them, so a program with no other Thrift server can disable them by setting
// thrift.ServerConnectivityCheckInterval to 0.
package thriftsrv
