// Package secret holds bytes that must not reach a log.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

const redacted = "[redacted]"

// Bytes print as "[redacted]" under every fmt verb and as an slog value. They
// keep their value in JSON, which is how the feed carries them.
type Bytes []byte

// Format implements fmt.Formatter.
func (Bytes) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, redacted) }

// LogValue implements slog.LogValuer.
func (Bytes) LogValue() slog.Value { return slog.StringValue(redacted) }
