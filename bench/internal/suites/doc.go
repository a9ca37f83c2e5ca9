// Package suites defines the benchmarks: each table's implementations, workload and targets.
// Package harness runs them.
package suites
