//go:build linux

package onlab

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"time"
)

// Call is one request in the API server's audit log.
type Call struct {
	Verb       string
	RequestURI string
	User       struct{ Username string }
	ObjectRef  struct{ Resource, Subresource, Namespace, Name string }
	Received   time.Time `json:"requestReceivedTimestamp"`
	// Annotations hold RBAC's decision, which shows whether RBAC or an admission check refused the request.
	Annotations map[string]string
}

func (c Call) String() string { return c.User.Username + ": " + c.Verb + " " + c.RequestURI }

// IsWrite reports whether the request changes a stored object. Creating a TokenReview stores nothing.
func (c Call) IsWrite() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, c.Verb) && c.ObjectRef.Resource != "tokenreviews"
}

// CallsByBerth lists the requests of Berth's service accounts since a time.
func CallsByBerth(since time.Time) ([]Call, error) {
	log, err := os.ReadFile(File("cp/audit.log"))
	if err != nil {
		return nil, err
	}
	var calls []Call
	for line := range bytes.Lines(log) {
		// The last line may be half written.
		if !bytes.HasSuffix(line, []byte("\n")) {
			break
		}
		var entry Call
		if err := json.Unmarshal(line, &entry); err != nil {
			return nil, err
		}
		if entry.Received.After(since) && strings.HasPrefix(entry.User.Username, "system:serviceaccount:"+SystemNamespace+":") {
			calls = append(calls, entry)
		}
	}
	return calls, nil
}
