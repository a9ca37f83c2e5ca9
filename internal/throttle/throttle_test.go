package throttle

import (
	"testing"
	"time"
)

func TestLogSuppressesAndCountsExcessRecords(t *testing.T) {
	var l Log
	now, recordCount := time.Now(), 0
	for range 100 {
		if _, ok := l.allowRecord(now); ok {
			recordCount++
		}
	}
	if suppressed, ok := l.allowRecord(now.Add(period)); recordCount != maxRecordsPerPeriod || !ok || suppressed != 100-maxRecordsPerPeriod {
		t.Fatalf("%d records were allowed, and the next period started with %d suppressed, %t", recordCount, suppressed, ok)
	}
}
