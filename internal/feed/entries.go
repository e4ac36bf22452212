package feed

import (
	"encoding/json"
	"fmt"
	"strings"
)

// EncodeEntries makes a document that has an entry for each key of a map.
func EncodeEntries[T any](entries map[string]T) (*Edition, error) {
	edition := &Edition{}
	return edition, encodeAll(edition, "", entries)
}

// DecodeEntries reads the entries whose keys have a prefix, by the rest of the key.
func DecodeEntries[T any](from *Edition, prefix string) (map[string]T, error) {
	entries := map[string]T{}
	for key := range from.entries.All() {
		if name, found := strings.CutPrefix(key, prefix); found {
			entry, err := decode[T](from, key)
			if err != nil {
				return nil, err
			}
			entries[name] = *entry
		}
	}
	return entries, nil
}

func encodeAll[T any](into *Edition, prefix string, entries map[string]T) error {
	for name, entry := range entries {
		if err := encode(into, prefix+name, entry, true); err != nil {
			return err
		}
	}
	return nil
}

// encode writes an entry, or removes it if it is not present.
func encode[T any](into *Edition, key string, entry T, present bool) error {
	if !present {
		into.delete(key)
		return nil
	}
	encoded, err := json.Marshal(entry)
	if err != nil {
		return fmt.Errorf("encode %s: %w", key, err)
	}
	into.set(key, encoded)
	return nil
}

// decode is nil for a key that is not there.
func decode[T any](from *Edition, key string) (entry *T, err error) {
	if encoded, found := from.entries.Lookup(key); found {
		entry = new(T)
		if err := json.Unmarshal(encoded, entry); err != nil {
			return nil, fmt.Errorf("decode %s: %w", key, err)
		}
	}
	return entry, nil
}
