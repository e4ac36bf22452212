package feed

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

// releasedVersion is the feed version of release 0.1.0, which encodes filters differently.
const releasedVersion = 1

func TestAPodOfAnotherVersionGetsOnlyARefusal(t *testing.T) {
	server := startReplica(t)
	server.Publish("mine", edition("a=1"), 1)
	for _, theirs := range []int{releasedVersion, version + 1} {
		conn, err := tls.Dial("tcp", server.source.Address, &tls.Config{RootCAs: server.source.CA, ServerName: ServerName})
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
		check(t, json.NewEncoder(conn).Encode(hello{Version: theirs, Token: server.source.Token}))
		decoder := json.NewDecoder(conn)
		var answer update
		check(t, decoder.Decode(&answer))
		if !strings.Contains(answer.Refusal, "finish the upgrade") || answer.Digest != "" || answer.Set != nil {
			t.Fatalf("version %d got %+v", theirs, answer)
		}
		if err := decoder.Decode(&answer); !errors.Is(err, io.EOF) {
			t.Errorf("after its refusal, version %d got %+v and %v", theirs, answer, err)
		}
	}
	// Refused pods redial every second or two, and there may be thousands.
	if server.admitted.Load() != 0 {
		t.Error("a refused pod's token was reviewed")
	}
}

func TestARefusedPodKeepsItsStateUntilAnOperatorOfItsVersionIsBack(t *testing.T) {
	server := startReplica(t)
	server.Publish("mine", edition("a=1"), 1)
	f := follow(t, server.source, ReceiverOptions{})
	eventually(t, "the document", f.has(edition("a=1")))

	listener, other := listen(t)
	defer listener.Close()
	f.source.Store(&other)
	server.Disconnect()
	for range 2 {
		conn, err := listener.Accept()
		check(t, err)
		greeting, err := receive[hello](newWire(conn, time.Minute), maxHelloBytes)
		check(t, err)
		if greeting.Version == releasedVersion {
			t.Error("the released operator would send this pod its table")
		}
		check(t, writeUpdate(conn, update{Refusal: "another version"}))
		_ = conn.Close() // The pod may have closed it first.
	}
	if !f.has(edition("a=1"))() {
		t.Fatal("a refusal changed the pod's state")
	}

	server.Publish("mine", edition("a=2"), 2)
	f.source.Store(&server.source)
	eventually(t, "the next document", f.has(edition("a=2")))
}
