// Package harness runs benchmark suites. It starts the implementations on pinned cores, measures them in
// interleaved rounds, and collects the samples in tables. Package suites defines what is measured.
package harness
