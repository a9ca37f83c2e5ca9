// Package uwsgi serves Go handlers behind nginx, over the uwsgi protocol.
//
// Any http.Handler runs unchanged:
//
//	log.Fatal(uwsgi.ListenAndServe("unix", "/run/app/app.sock", mux))
//
// and nginx reaches it with:
//
//	location / { include uwsgi_params; uwsgi_pass unix:/run/app/app.sock; }
//
// Server.ListenAndServeHTTP serves the same handlers over HTTP/1.1 and HTTP/2. nginx can
// keep those connections alive, which is faster end to end. NewServerFrom
// converts a program's http.Server.
//
// A native Handler costs less CPU time, and allocates nothing, because it borrows
// its Request and Response. Either kind may block.
//
// A uwsgi listener trusts the variables that it receives, including REMOTE_ADDR and
// REMOTE_USER. Allow only the front end to connect to it.
package uwsgi
