// Ipservice is a Thrift service that looks up the attributes of an IP address in a table, and a client for
// it.
//
//	go run ./examples/ipservice serve
//	go run ./examples/ipservice lookup 192.0.2.1
//
// The service is defined in iplookup.thrift. The table is ranges.csv, or the
// file that -table names; `serve -h` gives its format.
package main

//go:generate thrift --gen go:skip_remote -out . iplookup.thrift
//go:generate gofmt -w iplookup

import (
	"fmt"
	"log"
	"os"
)

const usage = `Usage:
  ipservice serve [flags]
  ipservice lookup [flags] ADDRESS...

Add -h to a command to see its flags.
`

func main() {
	log.SetFlags(0)
	log.SetPrefix("ipservice: ")
	if len(os.Args) < 2 {
		exitWithUsage()
	}
	var err error
	switch command, args := os.Args[1], os.Args[2:]; command {
	case "serve":
		err = runServe(args)
	case "lookup":
		err = runLookup(args)
	case "help", "-h", "-help", "--help":
		fmt.Print(usage)
	default:
		log.Printf("unknown command %q", command)
		exitWithUsage()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func exitWithUsage() {
	fmt.Fprint(os.Stderr, usage)
	os.Exit(2)
}
