package feed

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
)

// writeBulk writes a line: an object that has fields, with a document as one more. Unlike
// an encoder it never holds the whole text, which may be a good part of a proxy's memory.
func writeBulk[T update | stateHead](to io.Writer, head T, field string, d Document) error {
	text, err := json.Marshal(head)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(to, min(4096*len(d), 64<<10))
	// The first error stays, and Flush returns it.
	_, _ = fmt.Fprintf(out, "%s,%q:{", text[:len(text)-1], field)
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

// readBulk reads such an object, entry by entry. Values that are already known are not kept twice.
func readBulk[T update | stateHead](from *json.Decoder, field string, known *Edition) (head T, d Document, err error) {
	others := Document{}
	err = readObject(from, func(name string) error {
		if name != field {
			var value json.RawMessage
			err := from.Decode(&value)
			others[name] = value
			return err
		}
		d = Document{}
		var value json.RawMessage
		return readObject(from, func(key string) error {
			if err := from.Decode(&value); err != nil {
				return err
			}
			if d[key] = known.entries.Get(key); !bytes.Equal(d[key], value) {
				d[key] = bytes.Clone(value)
			}
			return nil
		})
	})
	if err != nil || len(others) == 0 {
		return head, d, err
	}
	text, err := json.Marshal(others)
	if err == nil {
		err = json.Unmarshal(text, &head)
	}
	return head, d, err
}

// readObject calls readValue after each key. It takes null for an empty object.
func readObject(from *json.Decoder, readValue func(key string) error) error {
	opening, err := from.Token()
	if err != nil || opening == nil {
		return err
	}
	if opening != json.Delim('{') {
		return fmt.Errorf("found a %T in place of an object", opening)
	}
	for from.More() {
		token, err := from.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string) // The decoder allows nothing else here.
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
	return writeBulk(to, message, "set", set)
}

func readUpdate(from *json.Decoder, known *Edition) (update, error) {
	message, set, err := readBulk[update](from, "set", known)
	message.Set = set
	return message, err
}
