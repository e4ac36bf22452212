package feed

import (
	"encoding/json"
	"fmt"
	"strings"
)

// These functions store Go values as the JSON entries of an Edition, which is one version of a feed's document.

// EncodeEntries makes a document that has an entry for each key of a map.
func EncodeEntries[T any](entries map[string]T) (*Edition, error) {
	edition := &Edition{}
	return edition, encodeAll(edition, "", entries)
}

// DecodeEntries decodes every entry whose key starts with prefix. The keys of the result have the prefix removed.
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

// encode stores a value as JSON under the key. If present is false, it deletes the key instead.
func encode[T any](into *Edition, key string, value T, present bool) error {
	if !present {
		into.delete(key)
		return nil
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode %s: %w", key, err)
	}
	into.set(key, encoded)
	return nil
}

// decode returns the value that is stored under key, or nil if the key does not exist.
func decode[T any](from *Edition, key string) (entry *T, err error) {
	if encoded, found := from.entries.Lookup(key); found {
		entry = new(T)
		if err := json.Unmarshal(encoded, entry); err != nil {
			return nil, fmt.Errorf("decode %s: %w", key, err)
		}
	}
	return entry, nil
}
