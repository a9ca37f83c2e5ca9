package harness

import (
	"io"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/bench/internal/report"
)

// MeasureIdleConns records the memory and goroutines per idle connection, from the difference between
// connCount connections and twice as many.
func MeasureIdleConns[Conn io.Closer](t *report.Table, inst Instance, connCount int, open func() (Conn, error)) error {
	var memoryStats [2]child.MemoryStats
	for i := range memoryStats {
		for range connCount {
			conn, err := open()
			if err != nil {
				return err
			}
			defer conn.Close()
		}
		time.Sleep(settleDelay)
		var err error
		memoryStats[i], err = inst.ReadLiveMemory()
		if err != nil {
			return err
		}
	}
	t.Add(inst.Label, BytesColumn, (float64(memoryStats[1].Bytes)-float64(memoryStats[0].Bytes))/float64(connCount))
	t.Add(inst.Label, GoroutinesColumn, float64(max(memoryStats[1].Goroutines-memoryStats[0].Goroutines, 0))/float64(connCount))
	return nil
}
