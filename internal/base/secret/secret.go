// Package secret has a type for bytes that must not reach a log, such as private keys and password hashes.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

const redacted = "[redacted]"

// Bytes is a byte slice that prints as "[redacted]" with every fmt verb and in slog.
// JSON encoding keeps the real value, because the feed must deliver it to the proxies.
type Bytes []byte

// Format implements fmt.Formatter.
func (Bytes) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, redacted) }

// LogValue implements slog.LogValuer.
func (Bytes) LogValue() slog.Value { return slog.StringValue(redacted) }
