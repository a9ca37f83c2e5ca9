// Package throttle rate-limits the logging of errors that peers can cause repeatedly.
package throttle

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	maxRecordsPerPeriod = 5
	period              = 10 * time.Second
)

// A Log writes at most maxRecordsPerPeriod records in each period. The next record that it writes
// reports how many were suppressed. The zero value is ready, and safe for concurrent use.
type Log struct {
	mu          sync.Mutex // guards the other fields
	periodStart time.Time
	recordCount int
	suppressed  int
}

// Warn logs a warning to logger, unless the limit for this period has been reached.
func (l *Log) Warn(logger *slog.Logger, message string, attrs ...slog.Attr) {
	suppressed, ok := l.allowRecord(time.Now())
	if !ok {
		return
	}
	if suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", suppressed))
	}
	logger.LogAttrs(context.Background(), slog.LevelWarn, message, attrs...)
}

func (l *Log) allowRecord(now time.Time) (suppressed int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.periodStart) >= period {
		l.periodStart, l.recordCount = now, 0
	}
	if l.recordCount == maxRecordsPerPeriod {
		l.suppressed++
		return 0, false
	}
	l.recordCount++
	suppressed, l.suppressed = l.suppressed, 0
	return suppressed, true
}
