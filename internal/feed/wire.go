package feed

import (
	"encoding/json"
	"errors"
	"math"
	"net"
	"time"
)

var errTooLong = errors.New("the message is over the feed's size limit")

// wire is a feed connection with timeouts and a limit on the size of a message. The timeouts apply to each read and
// write, not to a whole message, so a slow receiver still gets a large snapshot.
type wire struct {
	conn        net.Conn
	idleTimeout time.Duration
	// bytesLeft is how much more may be read for the current message.
	bytesLeft int
	decoder   *json.Decoder
}

func newWire(conn net.Conn, idleTimeout time.Duration) *wire {
	w := &wire{conn: conn, idleTimeout: idleTimeout}
	w.decoder = json.NewDecoder(w)
	return w
}

func (w *wire) Read(buffer []byte) (int, error) {
	if w.bytesLeft <= 0 {
		return 0, errTooLong
	}
	if err := w.conn.SetReadDeadline(time.Now().Add(w.idleTimeout)); err != nil {
		return 0, err
	}
	n, err := w.conn.Read(buffer[:min(len(buffer), w.bytesLeft)])
	w.bytesLeft -= n
	return n, err
}

// Write sends the data in chunks, each with a new deadline. Both ends of the feed use the longer timeout for writes.
func (w *wire) Write(data []byte) (int, error) {
	const chunk = 64 << 10
	for written := 0; written < len(data); {
		if err := w.conn.SetWriteDeadline(time.Now().Add(receiverIdleTimeout)); err != nil {
			return written, err
		}
		n, err := w.conn.Write(data[written:min(written+chunk, len(data))])
		written += n
		if err != nil {
			return written, err
		}
	}
	return len(data), nil
}

// unlimited is the value of bytesLeft for messages from the server, which have no size limit.
const unlimited = math.MaxInt

// receive reads one message of at most limit bytes.
func receive[T hello | Report](w *wire, limit int) (T, error) {
	var message T
	w.bytesLeft = limit
	err := w.decoder.Decode(&message)
	return message, err
}

func send[T hello | Report](w *wire, message T) error {
	return json.NewEncoder(w).Encode(message)
}
