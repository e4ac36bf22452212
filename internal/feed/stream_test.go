package feed

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"
)

func FuzzReadUpdate(f *testing.F) {
	for _, seed := range []string{
		`{}`, `null`, `[]`, `{"set":null}`,
		`{"set":{"a":{"b": 1},"c":null},"digest":"x","delete":["d"],"new":1}`,
		`{"set":{"a"`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		message, err := readUpdate(json.NewDecoder(bytes.NewReader(line)), &Edition{})
		if err != nil {
			return
		}
		var written bytes.Buffer
		check(t, writeUpdate(&written, message))
		var again update
		check(t, json.Unmarshal(written.Bytes(), &again))
		sameSet := maps.EqualFunc(again.Set, message.Set, func(x, y json.RawMessage) bool { return bytes.Equal(x, y) })
		if again.Digest != message.Digest || !sameSet || !slices.Equal(again.Delete, message.Delete) {
			t.Errorf("%s came back as %s", line, &written)
		}
	})
}
