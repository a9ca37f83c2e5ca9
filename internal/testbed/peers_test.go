package testbed

import (
	"runtime"
	"sync"
	"testing"
)

// An outcomeRecorder records whether a helper failed or skipped its test.
type outcomeRecorder struct {
	testing.TB
	outcome string
}

func (r *outcomeRecorder) Fatalf(string, ...any) { r.outcome = "failed"; runtime.Goexit() }
func (r *outcomeRecorder) Skipf(string, ...any)  { r.outcome = "skipped"; runtime.Goexit() }

func TestMissingPeerFailsOnlyWithRequirePeers(t *testing.T) {
	t.Setenv("BATON_CURRENT_NGINX", "")
	for name, requirePeer := range map[string]func(testing.TB){
		"RequireProgram":    func(t testing.TB) { RequireProgram(t, "./missing", "missing") },
		"startCurrentNginx": func(t testing.TB) { startCurrentNginx(t, "") },
	} {
		for setting, expected := range map[string]string{"": "skipped", "1": "failed"} {
			t.Setenv("BATON_REQUIRE_PEERS", setting)
			recorder := &outcomeRecorder{TB: t}
			var group sync.WaitGroup
			group.Go(func() { requirePeer(recorder) })
			group.Wait()
			if recorder.outcome != expected {
				t.Errorf("%s with BATON_REQUIRE_PEERS=%q: outcome is %q, expected %q", name, setting, recorder.outcome, expected)
			}
		}
	}
}
