package main

import (
	"os/exec"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// startShell starts the shell, and returns a function that sends it line and waits until its output contains
// expected.
func startShell(t *testing.T, program string, args ...string) (*testbed.Process, func(line, expected string)) {
	cmd := exec.Command(program, args...)
	input, err := cmd.StdinPipe()
	testbed.RequireNoError(t, err)
	shell := testbed.StartProcess(t, cmd)
	return shell, func(line, expected string) {
		t.Helper()
		testbed.Send(t, input, line+"\n")
		shell.Output.WaitForText(t, expected)
	}
}

func TestShell(t *testing.T) {
	program := testbed.BuildProgram(t)
	t.Run("each command prints its result", func(t *testing.T) {
		shell, runCommand := startShell(t, program, "-id", "a", "-addr", "here")
		for _, step := range [][2]string{
			{"", "up a here"}, {"", "elected"}, {"leader", "leader a"}, {"members", "{a here}"}, {"get k", "not found"},
			{"set k a b\nget k", "value a b"}, {"add c\nadd c 4", "counter 5"}, {"subscribe c\npublish c hi", "message c hi"},
			{"send q s job\nreceive q", "received s job"}, {"lock l", "\nlocked"}, {"lock l", "\nbusy"}, {"unlock l", "unlocked"},
			{"get", "error: commands"}, {"quit", ""},
		} {
			runCommand(step[0], step[1])
		}
		testbed.Receive(t, shell.Done, "the process to exit")
		testbed.RequireNoError(t, shell.Err)
	})
	t.Run("instances coordinate through Redis", func(t *testing.T) {
		url := testbed.StartRedis(t)
		shellA, runOnA := startShell(t, program, "-redis", url, "-id", "a", "-ttl", "1h")
		runOnA("", "elected")
		runOnA("lock l", "locked with")
		_, runOnB := startShell(t, program, "-redis", url, "-id", "b", "-ttl", "1h")
		runOnA("", "up b")
		runOnB("lock l", "busy")
		runOnB("subscribe c", "subscribed")
		runOnA("send q s job\npublish c hi", "published")
		runOnB("", "message c hi")
		runOnB("receive q", "received s job")
		runOnA("quit", "")
		testbed.Receive(t, shellA.Done, "the process to exit")
		runOnB("", "down a")
		runOnB("", "elected")
		runOnB("lock l", "locked with")

		shellC, _ := startShell(t, program, "-redis", url, "-id", "c", "-ttl", "1s")
		runOnB("", "up c")
		testbed.RequireNoError(t, shellC.Kill())
		runOnB("", "down c")
	})
	t.Run("an empty URL is rejected", func(t *testing.T) {
		shell, _ := startShell(t, program, "-redis", "")
		shell.Output.WaitForText(t, "the URL must be")
	})
}
