// Package metrics exports a server's Stats to Prometheus. It is separate from package
// uwsgi so that only programs that import it link the client library.
//
// Every metric starts with "baton_" and has the label "server". Servers that
// share a dispatcher each report all of it, so do not sum baton_dispatcher_*
// over them.
package metrics
