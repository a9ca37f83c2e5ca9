package main

import (
	"os/exec"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestFindPrintsAlbumsOrError(t *testing.T) {
	program, addr := testbed.BuildProgram(t), "-addr=ipc://"+testbed.NewShortTempDir(t)+"/s"
	earlyClient := testbed.StartProcess(t, exec.Command(program, "find", addr, "Joni", "Mitchell"))
	testbed.StartProcess(t, exec.Command(program, "serve", addr))
	earlyClient.Output.WaitForText(t, "1971 Blue\n1976 Hejira\n")
	testbed.StartProcess(t, exec.Command(program, "find", addr, "Nobody")).Output.WaitForText(t, `no albums by "Nobody"`)
}
