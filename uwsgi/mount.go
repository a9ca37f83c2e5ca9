package uwsgi

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Mounts serves each handler under its prefix, such as "/shop", or "/" for the rest.
// The longest prefix that ends at a slash is selected. If none matches, the status is 404.
//
// The handler sees the path without the prefix, which it finds in SCRIPT_NAME. A
// Location that starts with one slash gets the prefix, unless it has it already. The
// prefix alone is redirected to the prefix and a slash, so that relative links work.
type Mounts map[string]Handler

// ServeUWSGI implements Handler.
func (m Mounts) ServeUWSGI(w *Response, r *Request) {
	var (
		longestPrefix string
		handler       Handler
	)
	path := r.Path()
	for prefix, h := range m {
		prefix = strings.TrimSuffix(prefix, "/")
		if hasPathPrefix(path, prefix) && (handler == nil || len(prefix) > len(longestPrefix)) {
			longestPrefix, handler = prefix, h
		}
	}
	switch {
	case handler == nil:
		w.SetStatus(http.StatusNotFound)
		w.AddHeader("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.WriteString("404 page not found\n")
	case len(path) == len(longestPrefix) && longestPrefix != "":
		to := url.URL{Path: r.mountPrefix + longestPrefix + "/", RawQuery: string(r.Query())}
		w.SetStatus(http.StatusPermanentRedirect)
		w.AddHeader("Location", to.String())
	default:
		defer func(outer string) { r.mountPrefix = outer }(r.mountPrefix) // for middleware around m
		r.mountPrefix += longestPrefix
		if r.context != nil {
			r.context.mount.Store(r.newMountVars())
		}
		handler.ServeUWSGI(w, r)
	}
}

// checkMounts returns an error if h is a Mounts with a prefix that can never match.
func checkMounts(h Handler) error {
	mounts, _ := h.(Mounts)
	for prefix, inner := range mounts {
		if prefix != "" && prefix[0] != '/' || strings.ContainsAny(prefix, "*{") {
			return fmt.Errorf(`uwsgi: Mounts has the key %q, but takes a plain prefix such as "/shop", and no pattern`, prefix)
		}
		if err := checkMounts(inner); err != nil {
			return err
		}
	}
	return nil
}

func hasPathPrefix[T string | []byte](path T, prefix string) bool {
	return len(path) >= len(prefix) && string(path[:len(prefix)]) == prefix && (len(path) == len(prefix) || path[len(prefix)] == '/')
}

// mountVars are the two variables that Mounts replaces.
type mountVars struct{ scriptName, pathInfo string }

func (r *Request) newMountVars() *mountVars {
	if r.mountPrefix == "" {
		return nil
	}
	return &mountVars{r.mountPrefix, string(r.Path())}
}

func (m *mountVars) lookup(name string) (value string, found bool) {
	switch {
	case m != nil && name == "SCRIPT_NAME":
		return m.scriptName, true
	case m != nil && name == "PATH_INFO":
		return m.pathInfo, true
	default:
		return "", false
	}
}

// stripMountPrefix removes r.mountPrefix from u.
func (r *Request) stripMountPrefix(u *url.URL) {
	raw := skipDecoded(u.RawPath, len(r.mountPrefix))
	u.Path, u.RawPath = string(r.Path()), ""
	if decoded, err := url.PathUnescape(raw); err == nil && decoded == u.Path && strings.HasPrefix(raw, "/") {
		u.RawPath = raw
	}
}

// skipDecoded removes from raw the prefix that decodes to n bytes.
func skipDecoded(raw string, n int) string {
	for ; n > 0 && raw != ""; n-- {
		width := 1
		if raw[0] == '%' {
			width = min(len("%00"), len(raw))
		}
		raw = raw[width:]
	}
	return raw
}

func escapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// addMountPrefix prepends r.mountPrefix to a location that is an absolute path outside it.
func (r *Request) addMountPrefix(location string) string {
	prefix := escapePath(r.mountPrefix)
	path := location[:strings.IndexAny(location+"?", "?#")]
	if !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") || hasPathPrefix(path, prefix) {
		return location
	}
	return prefix + location
}
