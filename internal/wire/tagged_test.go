package wire

import (
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
)

type sample struct {
	Number   uint64
	Small    uint8
	Flag     bool
	Text     string
	Texts    []string
	Sum      [32]byte
	Children []sample
	Optional *sample
	Map      map[string]int
}

func (s *sample) fields(c *Codec) {
	Int(c, 1, &s.Number)
	Int(c, 2, &s.Small)
	c.Bool(4, &s.Flag)
	c.String(5, &s.Text)
	c.Strings(6, &s.Texts)
	c.Record(7, func(c *Codec) { c.Digest(1, &s.Sum) })
	List(c, 8, &s.Children, (*sample).fields)
	Optional(c, 9, &s.Optional, (*sample).fields)
	Map(c, 200, &s.Map, func(value *int, c *Codec) { Int(c, 2, value) })
}

var fullSample = sample{
	Number: math.MaxUint64, Small: 255, Flag: true, Text: "\xff", Texts: []string{"", "b"}, Sum: [32]byte{31: 1},
	Children: []sample{{}, {Text: strings.Repeat("long", 10_000)}}, Optional: &sample{}, Map: map[string]int{"": 0, "a": -1},
}

func TestRecordsComeBackWhole(t *testing.T) {
	for _, want := range []sample{{}, fullSample} {
		var got sample
		if err := Unmarshal(Marshal(want.fields), got.fields); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
	}
}

func TestAReaderPassesOverFieldsThatItDoesNotKnow(t *testing.T) {
	var text, added string
	err := Unmarshal(Marshal(fullSample.fields), func(c *Codec) {
		c.String(3, &added)
		c.String(5, &text)
	})
	if err != nil || text != fullSample.Text || added != "" {
		t.Errorf("got %q, %q and %v", text, added, err)
	}
}

func TestMalformedRecordsAreRefused(t *testing.T) {
	tooLarge, text := 256, "text"
	for name, data := range map[string][]byte{
		"a number out of range": Marshal(func(c *Codec) { Int(c, 2, &tooLarge) }),
		"another type":          Marshal(func(c *Codec) { c.String(1, &text) }),
		"a short digest":        Marshal(func(c *Codec) { c.Record(7, func(c *Codec) { c.String(1, &text) }) }),
		"a field cut short":     Marshal(fullSample.fields)[:100],
		"an unknown one cut":    Marshal(func(c *Codec) { c.String(999, &text) })[:4],
	} {
		if err := Unmarshal(data, new(sample).fields); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add(Marshal(fullSample.fields))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second sample
		if Unmarshal(data, first.fields) != nil {
			return
		}
		if err := Unmarshal(Marshal(first.fields), second.fields); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v came back as %+v, with %v", first, second, err)
		}
	})
}
