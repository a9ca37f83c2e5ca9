//go:build !linux

package main

import "log"

func main() {
	log.Fatal("bench: the harness requires Linux, whose scheduler statistics it reads")
}
