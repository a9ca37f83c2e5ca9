package main

import (
	"os/exec"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

// startBroker starts the broker, and returns a function that starts the example in dir as a client of one
// topic.
func startBroker(t *testing.T, dir string) (startClient func(args ...string) *testbed.Process) {
	for _, variable := range []string{"PASSWORD", "PASSWORD_ann", "PASSWORD_bob"} {
		t.Setenv(variable, "secret")
	}
	broker := testbed.StartProcess(t, exec.Command(testbed.BuildProgram(t), "-addr", "tcp://127.0.0.1:0", "ann", "bob"))
	topic := "-topic=exchange://" + broker.Output.WaitForMatch(t, `tcp://(\S+)\n`) + "/topic"
	t.Chdir(dir)
	program := testbed.BuildProgram(t)
	return func(args ...string) *testbed.Process {
		return testbed.StartProcess(t, exec.Command(program, append([]string{args[0], topic}, args[1:]...)...))
	}
}

func TestPingpongExchangesCallsAndRejectsThirdMember(t *testing.T) {
	startClient := startBroker(t, "../pingpong")
	ann := startClient("-every=10ms")
	ann.Output.WaitForText(t, "no server is available")
	startClient("-every=10ms", "-user=bob").Output.WaitForText(t, "pong from ann to bob")
	ann.Output.WaitForText(t, "pong from bob to ann")
	startClient("-user=bob").Output.WaitForText(t, "already has two members")
}

func TestFanoutDeliversByTag(t *testing.T) {
	startClient := startBroker(t, "../fanout")
	tagged, untagged := startClient("listen", "-tag=eu"), startClient("listen")
	tagged.Output.WaitForText(t, "listening")
	untagged.Output.WaitForText(t, "listening")
	startClient("say", "-tag=eu", "-user=bob", "good", "morning")
	tagged.Output.WaitForText(t, `bob: "good morning"`)
	startClient("say", "all")
	untagged.Output.WaitForText(t, "listening\n"+`ann: "all"`)
	startClient("say", "-user=eve", "hello").Output.WaitForText(t, "wrong username or password")
}
