package reqtrack

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/clock"
)

const (
	// labelKey is the profiler label that identifies the goroutine of a handler with a Deadline.
	labelKey = "baton.handler"
	// runFrame distinguishes that goroutine from those that it started, which inherit the label.
	runFrame = "/reqtrack.(*Deadline).Run+"

	// minStackDumpInterval limits the rate of goroutine profiles, whose cost grows with the number of goroutines.
	minStackDumpInterval = 10 * time.Second
)

// lastLabelValue makes labels unique among all the servers of a process.
var lastLabelValue atomic.Uint64

// A handlerLabel is one value of labelKey. It is immutable, and belongs to one running handler at a time.
// Labels are pooled, so that a request allocates none and a CPU profile has few distinct values.
type handlerLabel struct {
	value string
	ctx   context.Context // the base context, with the label added
}

func (t *Tracker) acquireLabel() *handlerLabel {
	if label, ok := t.labelPool.Get().(*handlerLabel); ok {
		return label
	}
	value := strconv.FormatUint(lastLabelValue.Add(1), 10)
	return &handlerLabel{value, pprof.WithLabels(t.baseContext, pprof.Labels(labelKey, value))}
}

// LabelContext returns the base context with the handler's profiler label. A request's context
// must derive from it, so that pprof.Do with that context keeps the label.
func (d *Deadline) LabelContext() context.Context { return d.label.ctx }

// AddLabel is LabelContext for a parent other than the base context. It returns parent if d is nil.
func (d *Deadline) AddLabel(parent context.Context) context.Context {
	if d == nil {
		return parent
	}
	return pprof.WithLabels(parent, pprof.Labels(labelKey, d.label.value))
}

// Run calls handler with d's profiler label on the current goroutine.
func (d *Deadline) Run(handler func()) {
	pprof.SetGoroutineLabels(d.label.ctx)
	defer func() {
		d.handlerReturned.Store(true)
		pprof.SetGoroutineLabels(context.Background()) // the same task may serve another request
	}()
	handler()
}

// logTimeout logs that d has expired, with the handler's stack once in minStackDumpInterval.
func (t *Tracker) logTimeout(d *Deadline, fields LogFields) {
	const message = "request exceeded RequestTimeout"
	attrs, now := fields.buildAttrs(slog.Duration("timeout", t.timeout)), clock.Now()
	ctx := t.getLogContext(fields)
	logger, last := t.NewLogger(ctx), t.lastStackDump.Load()
	if last != 0 && now.Sub(clock.Instant(last)) < minStackDumpInterval || !t.lastStackDump.CompareAndSwap(last, int64(now)) {
		t.warnings.Warn(logger, message, attrs...)
		return
	}
	if stack := d.findHandlerStack(); len(stack) > 0 {
		attrs = append(attrs, slog.String("stack", string(stack)))
	}
	logger.LogAttrs(ctx, slog.LevelWarn, message, attrs...)
}

// findHandlerStack returns the handler's record in the goroutine profile, or nil if the handler has returned.
// The profile always has the labels, whereas a traceback has them only with GODEBUG=tracebacklabels=1.
func (d *Deadline) findHandlerStack() []byte {
	filter := stackFilter{label: fmt.Appendf(nil, "%q:%q", labelKey, d.label.value)}
	output := bufio.NewWriter(&filter)
	// Neither call fails, because stackFilter.Write does not.
	_ = pprof.Lookup("goroutine").WriteTo(output, 1)
	_ = output.Flush()
	if filter.match == nil && !d.handlerReturned.Load() {
		return filter.candidates
	}
	return filter.match
}

// A stackFilter selects records from the text of a goroutine profile, without holding all of it.
type stackFilter struct {
	label   []byte // as the profile prints it
	pending []byte // an incomplete record

	match []byte // the record with both label and runFrame
	// candidates are the records that may be the handler's if there is no match: the profile truncates a deep
	// stack before runFrame, and a handler loses its label if it sets labels from an unrelated context.
	candidates []byte
}

func (f *stackFilter) Write(p []byte) (int, error) {
	f.pending = append(f.pending, p...)
	for {
		record, rest, complete := bytes.Cut(f.pending, []byte("\n\n"))
		if !complete {
			return len(p), nil
		}
		f.addRecord(record)
		f.pending = rest
	}
}

func (f *stackFilter) addRecord(record []byte) {
	// The labels and frames start with "#". What precedes them is the count and the raw addresses.
	record = record[max(bytes.IndexByte(record, '#'), 0):]
	hasLabel, isHandler := bytes.Contains(record, f.label), bytes.Contains(record, []byte(runFrame))
	switch {
	case hasLabel && isHandler:
		f.match = bytes.Clone(record)
	case hasLabel, isHandler && !bytes.Contains(record, []byte(`"`+labelKey+`":`)):
		f.candidates = append(append(f.candidates, record...), "\n\n"...)
	}
}
