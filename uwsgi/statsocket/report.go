package statsocket

import (
	"fmt"
	"os"
	"time"
)

var startTime = time.Now()

// A report has uWSGI's names and units.
type report struct {
	Version string   `json:"version"`
	PID     int      `json:"pid"`
	UID     int      `json:"uid"`
	GID     int      `json:"gid"`
	Dir     string   `json:"cwd,omitempty"`
	Workers []worker `json:"workers"`
}

type worker struct {
	ID          int    `json:"id"`
	PID         int    `json:"pid"`
	Status      string `json:"status"`
	Requests    uint64 `json:"requests"`
	Exceptions  uint64 `json:"exceptions"`
	Harakiris   uint64 `json:"harakiri_count"`
	Sent        uint64 `json:"tx"`
	RunningTime uint64 `json:"running_time"` // in microseconds
	MeanTime    uint64 `json:"avg_rt"`       // in microseconds
	Resident    int64  `json:"rss"`
	Virtual     int64  `json:"vsz"`
	LastSpawn   int64  `json:"last_spawn"`
	Respawns    int    `json:"respawn_count"` // always 0, but uwsgitop drops a row without it
}

func newReport(sources []Source) report {
	r := report{Version: "baton", PID: os.Getpid(), UID: os.Getuid(), GID: os.Getgid(), Workers: make([]worker, len(sources))}
	r.Dir, _ = os.Getwd() // a deploy may have removed it
	resident, virtual := readMemoryUsage()
	for i, source := range sources {
		s := source.Stats()
		running, status := uint64(s.Latency.Seconds*1e6), "idle"
		if s.InFlight > 0 {
			status = "busy"
		}
		r.Workers[i] = worker{
			ID: i + 1, PID: r.PID, Status: status,
			Requests: s.Requests, Exceptions: s.Panics, Harakiris: s.TimedOut, Sent: s.BytesOut,
			RunningTime: running, MeanTime: running / max(s.Latency.Count(), 1),
			Resident: resident, Virtual: virtual, LastSpawn: startTime.Unix(),
		}
	}
	return r
}

// readMemoryUsage returns the process's sizes in bytes, or zeros where there is no procfs.
func readMemoryUsage() (resident, virtual int64) {
	text, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(text), &virtual, &resident)
	page := int64(os.Getpagesize())
	return resident * page, virtual * page
}
