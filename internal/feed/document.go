package feed

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Document is state cut into entries that change one at a time. It is never changed once shared.
type Document map[string]json.RawMessage

// Digest identifies a document by its content, so that an acknowledgement means the same to every replica.
func (d Document) Digest() string {
	sum := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(d)) {
		_, _ = fmt.Fprintf(sum, "%d:%s%d:", len(key), key, len(d[key]))
		sum.Write(d[key])
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// Put adds entries, each under a prefix and its name.
func Put[T any](d Document, prefix string, entries map[string]T) error {
	for name, entry := range entries {
		encoded, err := json.Marshal(entry)
		if err != nil {
			return fmt.Errorf("encode %s%s: %w", prefix, name, err)
		}
		d[prefix+name] = encoded
	}
	return nil
}

// Get reads the entries under a prefix.
func Get[T any](d Document, prefix string) (map[string]T, error) {
	entries := map[string]T{}
	for key, encoded := range d {
		if name, found := strings.CutPrefix(key, prefix); found {
			var entry T
			if err := json.Unmarshal(encoded, &entry); err != nil {
				return nil, fmt.Errorf("decode %s: %w", key, err)
			}
			entries[name] = entry
		}
	}
	return entries, nil
}
