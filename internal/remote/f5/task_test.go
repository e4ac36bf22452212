package f5

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/berth-lb/berth/internal/control/remoteapi"
)

func TestATaskWithNoResultsIsNotBlamedOnTheURL(t *testing.T) {
	device := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			w.WriteHeader(http.StatusAccepted)
		}
		fmt.Fprint(w, `{"id": "1", "results": []}`)
	}))
	defer device.Close()
	loggedIn := &client{http: device.Client(), base: device.URL, now: time.Now, renewAt: time.Now().Add(time.Hour)}
	driver := &Driver{Pace: Pace{Request: time.Minute}, client: loggedIn}
	_, err := driver.post(t.Context(), "/declare", nil)
	checkFault(t, err, remoteapi.ReasonBusy, "accepted the change, but its AS3 task reported no result")
}
