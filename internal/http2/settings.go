package http2

import (
	"encoding/binary"
	"math"
	"slices"
)

// The identifiers of RFC 9113, section 6.5.2. Each is the index of its field in Settings.listFields, plus one.
const (
	settingEnablePush        = 2
	settingInitialWindowSize = 4
	settingMaxFrameSize      = 5
	settingCount             = 6
)

// Settings are the limits that one endpoint sets for what it receives.
type Settings struct {
	HeaderTableSize      uint32
	EnablePush           uint32
	MaxConcurrentStreams uint32
	InitialWindowSize    uint32
	MaxFrameSize         uint32
	MaxHeaderListSize    uint32
}

// GetDefaultSettings returns the settings that apply before the first SETTINGS frame.
func GetDefaultSettings() Settings {
	return Settings{DefaultHeaderTableSize, 1, math.MaxUint32, DefaultWindowBytes, DefaultMaxFrameBytes, math.MaxUint32}
}

func (s *Settings) listFields() [settingCount]*uint32 {
	return [...]*uint32{&s.HeaderTableSize, &s.EnablePush, &s.MaxConcurrentStreams, &s.InitialWindowSize, &s.MaxFrameSize, &s.MaxHeaderListSize}
}

// Update applies the payload of a SETTINGS frame. minTableSize is the least value that HeaderTableSize
// has had meanwhile, which an HPACK encoder must report.
func (s *Settings) Update(payload []byte) (minTableSize uint32, err *Error) {
	fields := s.listFields()
	minTableSize = s.HeaderTableSize
	for setting := range slices.Chunk(payload, settingBytes) {
		switch id, value := binary.BigEndian.Uint16(setting), binary.BigEndian.Uint32(setting[2:]); {
		case id == settingEnablePush && value > 1:
			return 0, NewConnError(CodeProtocol, "SETTINGS_ENABLE_PUSH is %d, expected 0 or 1", value)
		case id == settingInitialWindowSize && value > MaxWindowBytes:
			return 0, NewConnError(CodeFlowControl, "SETTINGS_INITIAL_WINDOW_SIZE is %d, expected at most %d", value, MaxWindowBytes)
		case id == settingMaxFrameSize && (value < DefaultMaxFrameBytes || value > MaxFrameBytes):
			return 0, NewConnError(CodeProtocol, "SETTINGS_MAX_FRAME_SIZE is %d, expected %d to %d", value, DefaultMaxFrameBytes, MaxFrameBytes)
		case id >= 1 && id <= settingCount:
			*fields[id-1] = value
		}
		minTableSize = min(minTableSize, s.HeaderTableSize)
	}
	return minTableSize, nil
}

// AppendFrame appends a SETTINGS frame with the settings that differ from the defaults.
func (s *Settings) AppendFrame(dst []byte) []byte {
	payload, defaults := make([]byte, 0, settingCount*settingBytes), GetDefaultSettings()
	for i, field := range s.listFields() {
		if *field != *defaults.listFields()[i] {
			payload = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(payload, uint16(i+1)), *field)
		}
	}
	return AppendFrame(dst, FrameSettings, 0, 0, payload)
}
