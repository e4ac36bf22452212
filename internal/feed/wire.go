package feed

import (
	"encoding/json"
	"errors"
	"math"
	"net"
	"time"
)

var errTooLong = errors.New("message is too long")

// wire reads and writes messages. Its deadlines bound silence, not the time
// that a message takes, so a slow receiver still gets a large snapshot.
type wire struct {
	conn    net.Conn
	silence time.Duration
	// allowance is how much more may be read for the current message.
	allowance int
	decoder   *json.Decoder
}

func newWire(conn net.Conn, silence time.Duration) *wire {
	w := &wire{conn: conn, silence: silence}
	w.decoder = json.NewDecoder(w)
	return w
}

func (w *wire) Read(buffer []byte) (int, error) {
	if w.allowance <= 0 {
		return 0, errTooLong
	}
	if err := w.conn.SetReadDeadline(time.Now().Add(w.silence)); err != nil {
		return 0, err
	}
	n, err := w.conn.Read(buffer[:min(len(buffer), w.allowance)])
	w.allowance -= n
	return n, err
}

func (w *wire) Write(data []byte) (int, error) {
	const chunk = 64 << 10
	for written := 0; written < len(data); {
		if err := w.conn.SetWriteDeadline(time.Now().Add(receiverSilence)); err != nil {
			return written, err
		}
		n, err := w.conn.Write(data[written:min(written+chunk, len(data))])
		if written += n; err != nil {
			return written, err
		}
	}
	return len(data), nil
}

const unlimited = math.MaxInt

func receive[T hello | Report](w *wire, limit int) (T, error) {
	var message T
	w.allowance = limit
	err := w.decoder.Decode(&message)
	return message, err
}

func send[T hello | Report](w *wire, message T) error {
	return json.NewEncoder(w).Encode(message)
}
