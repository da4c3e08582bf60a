package wire

import (
	"bytes"
	"errors"
	"testing"
)

func TestATornFrameIsToldFromADamagedOne(t *testing.T) {
	frames := appendFrame(appendFrame(nil, []byte("first")), []byte("second"))
	first := frameHeader + len("first")
	for size := range first {
		if _, _, err := CutFrame(frames[:size]); !errors.Is(err, ErrTorn) {
			t.Errorf("cut to %d bytes: %v", size, err)
		}
		flipped := bytes.Clone(frames)
		flipped[size] ^= 1
		if _, _, err := CutFrame(flipped); !errors.Is(err, ErrDamaged) {
			t.Errorf("with byte %d flipped: %v", size, err)
		}
	}
	if payload, rest, err := CutFrame(frames); string(payload) != "first" || len(rest) != len(frames)-first || err != nil {
		t.Errorf("got %q, %q, %v", payload, rest, err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	if _, err := CutHeader([]byte("escrow ledger 99\n"), "ledger"); !errors.Is(err, ErrNewer) {
		t.Errorf("got %v", err)
	}
}

// The keeper decodes what the sandbox sends it.
func FuzzReader(f *testing.F) {
	f.Add([]byte("\x04\x02a\x04\xff\xfe"))
	f.Add([]byte("\xfe\xff\xff\xff\x0f"))
	f.Fuzz(func(t *testing.T, data []byte) {
		list := NewReader(data).Strings()
		var w Writer
		w.Strings(list)
		again := NewReader(w.Data)
		if len(list) > len(data) || len(again.Strings()) != len(list) || again.Err() != nil {
			t.Errorf("%q gave %q", data, list)
		}
	})
}

func appendFrame(data, payload []byte) []byte {
	return append(AppendFrameHeader(data, payload), payload...)
}
