package mesh

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// A Codec encodes a port's values as message bodies, and decodes them. Both methods receive a
// pointer to the value. Unmarshal must not retain data.
type Codec interface {
	Marshal(value any) ([]byte, error)
	Unmarshal(data []byte, value any) error
}

// JSON is the default codec, which is encoding/json.
type JSON struct{}

// Marshal implements Codec.
func (JSON) Marshal(value any) ([]byte, error) { return json.Marshal(value) }

// Unmarshal implements Codec.
func (JSON) Unmarshal(data []byte, value any) error { return json.Unmarshal(data, value) }

// Raw is the codec for a []byte or a string that is the body itself.
type Raw struct{}

// Marshal implements Codec.
func (Raw) Marshal(value any) ([]byte, error) {
	switch value := value.(type) {
	case *[]byte:
		return *value, nil
	case *string:
		return []byte(*value), nil
	default:
		return nil, newRawTypeError(value)
	}
}

// Unmarshal implements Codec.
func (Raw) Unmarshal(data []byte, value any) error {
	switch value := value.(type) {
	case *[]byte:
		*value = bytes.Clone(data)
	case *string:
		*value = string(data)
	default:
		return newRawTypeError(value)
	}
	return nil
}

func newRawTypeError(value any) error {
	return fmt.Errorf("mesh.Raw takes a *[]byte or a *string, not %T", value)
}

// A typedCodec is a Codec for values of type T.
type typedCodec[T any] struct {
	encode      func(T) ([]byte, error)
	decode      func([]byte) (T, error)
	decodeOwned func([]byte) (T, error) // like decode, but the value may retain its argument
}

func newTypedCodec[T any](codec Codec) typedCodec[T] {
	if _, isRaw := codec.(Raw); isRaw {
		// Passing a pointer to the Codec would cost an allocation for each message.
		if bytesCodec, ok := any(typedCodec[[]byte]{
			encode:      func(value []byte) ([]byte, error) { return value, nil },
			decode:      func(data []byte) ([]byte, error) { return bytes.Clone(data), nil },
			decodeOwned: func(data []byte) ([]byte, error) { return data, nil },
		}).(typedCodec[T]); ok {
			return bytesCodec
		}
	}
	decode := func(data []byte) (value T, err error) {
		// An unrecovered panic would close the sender's connection, and drop the later messages on it.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the codec panicked: %v", cause)
			}
		}()
		err = codec.Unmarshal(data, &value)
		return value, err
	}
	return typedCodec[T]{encode: func(value T) ([]byte, error) { return codec.Marshal(&value) }, decode: decode, decodeOwned: decode}
}
