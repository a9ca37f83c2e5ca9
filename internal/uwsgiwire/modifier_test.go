package uwsgiwire

import (
	"errors"
	"slices"
	"testing"
)

func TestDecodeAcceptsExactlyTheRequestModifiersAndPing(t *testing.T) {
	expected := []int{0, 5, 6, 7, 8, 9, 11, 14, 15, 18, 19, 23, 24, 25, 26, 27, 28, 30, 35, 100, 250}
	var accepted []int
	for modifier := range 256 {
		packet := encodePacket(t, Modifier(modifier), "CONTENT_LENGTH", "7")
		if _, err := Decode(packet[:1]); !errors.Is(err, ErrIncomplete) {
			continue // the first byte suffices to reject it
		}
		accepted = append(accepted, modifier)
		if p, err := Decode(packet); err != nil || p.ContentLength != 7 {
			t.Errorf("modifier1 %d: decoded %+v, %v; expected ContentLength 7", modifier, p, err)
		}
	}
	if !slices.Equal(accepted, expected) {
		t.Errorf("the accepted modifiers are %v, expected %v", accepted, expected)
	}
}
