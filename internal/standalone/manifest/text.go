package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// syntaxError is a fault that leaves the rest of a file unreadable.
type syntaxError struct {
	line    int
	message string
}

func (e *syntaxError) Error() string { return e.message }

// plainText returns data as UTF-8 with LF line ends and no byte order marks.
func plainText(data []byte) (string, error) {
	if order, wide := utf16Order(data); wide {
		decoded, err := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data)
		if err != nil || len(data)%2 != 0 {
			return "", errors.New("the file is UTF-16 but ends in the middle of a character; save it again, as UTF-8")
		}
		data = decoded
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(data))
	// Files joined with cat keep a mark at the start of each part.
	text = strings.ReplaceAll(strings.TrimLeft(text, "\ufeff"), "\n\ufeff", "\n")
	for offset, r := range text {
		if r == 0 || r == utf8.RuneError && !strings.HasPrefix(text[offset:], "\ufffd") {
			return "", &syntaxError{
				line:    1 + strings.Count(text[:offset], "\n"),
				message: fmt.Sprintf("byte 0x%02x is not UTF-8 text; save the file as UTF-8", text[offset]),
			}
		}
	}
	return text, nil
}

// utf16Order recognises UTF-16 by its mark, or by the zero half of its first two characters.
func utf16Order(data []byte) (order unicode.Endianness, wide bool) {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return unicode.LittleEndian, true
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return unicode.BigEndian, true
	case len(data) < 4:
		return order, false
	case data[0] != 0 && data[1] == 0 && data[2] != 0 && data[3] == 0:
		return unicode.LittleEndian, true
	case data[0] == 0 && data[1] != 0 && data[2] == 0 && data[3] != 0:
		return unicode.BigEndian, true
	}
	return order, false
}
