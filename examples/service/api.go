package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/baton/baton/uwsgi"
)

const (
	maxNoteBytes       = 64 << 10
	maxAttachmentBytes = 4 << 30
)

// An api holds the HTTP handlers of the service.
type api struct {
	store    *store
	stopping atomic.Bool
}

func (a *api) newRouter() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", a.checkHealth)
	mux.Handle("GET /notes", handlerFunc(a.listNotes))
	mux.Handle("POST /notes", handlerFunc(a.createNote))
	mux.Handle("GET /notes/{id}", handlerFunc(a.getNote))
	mux.Handle("PUT /notes/{id}/attachments/{name}", handlerFunc(a.uploadAttachment))
	mux.Handle("GET /notes/{id}/attachments/{name}", handlerFunc(a.downloadAttachment))
	mux.Handle("GET /events", handlerFunc(a.streamEvents))
	return mux
}

// isStreamingRequest selects the requests that are exempt from RequestTimeout. BodyTimeout and WriteTimeout
// still apply.
func isStreamingRequest(r *uwsgi.Request) bool {
	return bytes.HasSuffix(r.Path(), []byte("/events")) || bytes.Contains(r.Path(), []byte("/attachments/"))
}

// isHealthProbe selects the requests that are exempt from MaxInFlight. If the probe failed under overload,
// a balancer would move the load to the other instances, and overload those too.
func isHealthProbe(r *uwsgi.Request) bool { return string(r.Path()) == "/healthz" }

// A badRequestError is an error in the client's request, which gets status 400.
type badRequestError string

func (e badRequestError) Error() string { return string(e) }

// A handlerFunc is an HTTP handler whose error becomes a JSON response. It may return an error only before
// it has started to write.
type handlerFunc func(http.ResponseWriter, *http.Request) error

func (h handlerFunc) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	status, message := http.StatusBadRequest, err.Error()
	switch {
	case errors.As(err, new(badRequestError)), errors.Is(err, io.ErrUnexpectedEOF):
	case errors.As(err, new(*http.MaxBytesError)):
		status = http.StatusRequestEntityTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
	case errors.Is(err, fs.ErrNotExist):
		status, message = http.StatusNotFound, "not found"
	default:
		uwsgi.AddLogAttrs(r.Context(), slog.Any("error", err)) // the access log has every 500
		status, message = http.StatusInternalServerError, "internal error"
	}
	writeJSON(w, status, map[string]string{"error": message})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // it fails only if the client has disconnected
}

func (a *api) checkHealth(w http.ResponseWriter, _ *http.Request) {
	if a.stopping.Load() {
		writeJSON(w, http.StatusServiceUnavailable, map[string]string{"status": "stopping"})
		return
	}
	writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

func (a *api) listNotes(w http.ResponseWriter, _ *http.Request) error {
	notes, err := a.store.listNotes()
	if err == nil {
		writeJSON(w, http.StatusOK, notes)
	}
	return err
}

func (a *api) createNote(w http.ResponseWriter, r *http.Request) error {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxNoteBytes))
	if err != nil {
		return err
	}
	var input note
	if json.Unmarshal(body, &input) != nil || input.Text == "" {
		return badRequestError(`the body must be JSON with a non-empty text, such as {"text": "Buy milk"}`)
	}
	created, err := a.store.createNote(input.Text)
	if err == nil {
		w.Header().Set("Location", "/notes/"+created.ID) // Mounts adds the prefix
		writeJSON(w, http.StatusCreated, created)
	}
	return err
}

func (a *api) getNote(w http.ResponseWriter, r *http.Request) error {
	found, err := a.store.getNote(r.PathValue("id"))
	if err == nil {
		writeJSON(w, http.StatusOK, found)
	}
	return err
}

func (a *api) uploadAttachment(w http.ResponseWriter, r *http.Request) error {
	err := a.store.saveAttachment(r.PathValue("id"), r.PathValue("name"), http.MaxBytesReader(w, r.Body, maxAttachmentBytes))
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (a *api) downloadAttachment(w http.ResponseWriter, r *http.Request) error {
	file, err := a.store.openAttachment(r.PathValue("id"), r.PathValue("name"))
	if err != nil {
		return err
	}
	defer file.Close()
	// Prevent browsers from executing uploaded content.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}
