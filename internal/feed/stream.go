package feed

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

// This file reads and writes the JSON lines that can hold a whole document: an update, and the state file. Each is an
// object with a few small fields (the "head") and one field that has the document's entries.

// writeStreamed writes one line of JSON: an object with the head's fields, and with the document's entries under
// documentField. The head must encode to at least one field, or the line would start with a stray comma.
//
// It writes one entry at a time. A json.Encoder would hold the whole text, which can be a large part of a proxy's
// memory.
func writeStreamed[T update | stateHeader](to io.Writer, head T, documentField string, d Document) error {
	text, err := json.Marshal(head)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(to, min(4096*len(d), 64<<10))
	// A bufio.Writer keeps its first error and Flush returns it, so the writes below need no checks. The head's closing
	// brace is left off, so that the document can follow.
	_, _ = fmt.Fprintf(out, "%s,%q:{", text[:len(text)-1], documentField)
	separator := ""
	for key, value := range d {
		quoted, err := json.Marshal(key)
		if err != nil {
			return err
		}
		_, _ = out.WriteString(separator)
		_, _ = out.Write(quoted)
		_ = out.WriteByte(':')
		_, _ = out.Write(value)
		separator = ","
	}
	_, _ = out.WriteString("}}\n")
	return out.Flush()
}

// readStreamed reads an object that writeStreamed wrote, one entry at a time. If the known edition has an entry with
// the same key and value, the result shares that value's memory.
func readStreamed[T update | stateHeader](from *json.Decoder, documentField string, known *Edition) (head T, d Document, err error) {
	headFields := Document{}
	err = readObject(from, func(name string) error {
		if name != documentField {
			var value json.RawMessage
			err := from.Decode(&value)
			headFields[name] = value
			return err
		}
		d = Document{}
		var value json.RawMessage
		return readObject(from, func(key string) error {
			if err := from.Decode(&value); err != nil {
				return err
			}
			if knownValue := known.entries.Get(key); bytes.Equal(knownValue, value) {
				d[key] = knownValue
			} else {
				d[key] = bytes.Clone(value)
			}
			return nil
		})
	})
	if err != nil || len(headFields) == 0 {
		return head, d, err
	}
	text, err := json.Marshal(headFields)
	if err == nil {
		err = json.Unmarshal(text, &head)
	}
	return head, d, err
}

// readObject reads a JSON object, and calls readValue to consume the value of each key. It treats null as an empty
// object.
func readObject(from *json.Decoder, readValue func(key string) error) error {
	opening, err := from.Token()
	if err != nil || opening == nil {
		return err
	}
	if opening != json.Delim('{') {
		return fmt.Errorf("expected a JSON object, but found a %T", opening)
	}
	for from.More() {
		token, err := from.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // The decoder accepts only a string as a key.
		if err := readValue(key); err != nil {
			return err
		}
	}
	_, err = from.Token()
	return err
}

func writeUpdate(to io.Writer, message update) error {
	set := message.Set
	if len(set) == 0 {
		return json.NewEncoder(to).Encode(message)
	}
	message.Set = nil
	return writeStreamed(to, message, "set", set)
}

// readUpdate reads one update. Entries that are the same in the known edition share that edition's memory.
func readUpdate(from *json.Decoder, known *Edition) (update, error) {
	message, set, err := readStreamed[update](from, "set", known)
	message.Set = set
	return message, err
}
