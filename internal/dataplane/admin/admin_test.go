package admin

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/berth-lb/berth/internal/feed/reachapi"
)

func TestTheLivenessStreamHasTheCurrentReachAndEndsWithReadiness(t *testing.T) {
	var beats atomic.Int32
	handler := Handler(Proxy{Ready: func() bool { return beats.Load() < 2 }, Metrics: http.NotFoundHandler()})
	server := httptest.NewServer(WithReach(handler, func() reachapi.Status {
		return reachapi.Status{Score: reachapi.Score{Teams: uint8(beats.Add(1))}, CutOff: true}
	}))
	defer server.Close()
	response, err := server.Client().Get(server.URL + "/pulse")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	lines := json.NewDecoder(response.Body)
	var got reachapi.Status
	for teams := uint8(1); teams <= 2; teams++ {
		err = lines.Decode(&got)
		if err != nil || got.Teams != teams || !got.CutOff {
			t.Fatalf("beat %d is %+v (error: %v)", teams, got, err)
		}
	}
	err = lines.Decode(&got)
	if !errors.Is(err, io.EOF) {
		t.Errorf("the liveness stream of a proxy that is not ready goes on (error: %v)", err)
	}
}
