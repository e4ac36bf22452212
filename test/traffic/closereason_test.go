package traffic

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestAConnectionThatTheClientDropsIsNotHeldAgainstTheServer(t *testing.T) {
	to := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		// The body is left unread, so the client's writer is stuck when the answer comes.
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
		<-t.Context().Done()
	})
	seen := make(chan Exchange, 1000)
	run := Start(t.Context(), Options{
		To: to, Body: strings.Repeat("x", 32<<20), KeepAlive: 1, Every: 200 * time.Millisecond, Timeout: time.Minute, Limit: time.Minute,
		Observe: func(exchange Exchange) { seen <- exchange },
	})
	check := func(got Exchange) {
		if got.Redialed || got.Err != nil {
			t.Errorf("got %+v", got)
		}
	}
	for run.Since(run.started).Redials == 0 {
		select {
		case got := <-seen:
			check(got)
		case <-time.After(time.Minute):
			t.Fatal("the client never dropped its connection")
		}
	}
	run.Stop()
	close(seen)
	for got := range seen {
		check(got)
	}
}
