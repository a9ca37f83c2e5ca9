package dispatcher

import (
	"testing"
	"time"
)

func TestAfterFuncUsesEveryStartedLoop(t *testing.T) {
	d, err := New(&Options{Loops: 3})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	if _, err := d.StartLoops(); err != nil {
		t.Fatal(err)
	}
	loops := make(map[*loop]bool)
	for range 200 {
		loops[d.AfterFunc(time.Hour, func() {}).loop] = true
	}
	if len(loops) != 3 {
		t.Errorf("the timers are on %d of 3 loops", len(loops))
	}
}
