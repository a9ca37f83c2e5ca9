package net

import (
	"slices"
	"testing"
)

func TestRenegotiationTrackerEndsAtFinishedForAnyReadSize(t *testing.T) {
	const recordTypeAlert = 21
	var input []byte
	for _, recordType := range []byte{recordTypeHandshake, recordTypeChangeCipherSpec, recordTypeAlert, recordTypeHandshake} {
		// The payload resembles record types, in case the tracker loses the boundaries.
		input = append(input, recordType, 3, 3, 0, 2, recordTypeChangeCipherSpec, recordTypeHandshake)
	}
	lastIndex := len(input) - 1
	for readSize := 1; readSize <= lastIndex; readSize++ {
		var tracker renegotiationTracker
		tracker.scanInput(input) // the first handshake
		for range 2 {
			tracker.active = true
			for chunk := range slices.Chunk(input[:lastIndex], readSize) {
				tracker.scanInput(chunk)
			}
			activeBeforeLastByte := tracker.active
			tracker.scanInput(input[lastIndex:])
			if !activeBeforeLastByte || tracker.active {
				t.Fatalf("read size %d: active is %t before the last byte and %t after it", readSize, activeBeforeLastByte, tracker.active)
			}
		}
	}
}
