// Package uwsgitest tests a uwsgi.Handler as httptest does an http.Handler.
//
// Requests go through a real uwsgi.Server and uwsgi.Transport on loopback, so a
// handler meets the same rules as behind nginx. NewHTTPServer serves HTTP/1.1 instead.
package uwsgitest
