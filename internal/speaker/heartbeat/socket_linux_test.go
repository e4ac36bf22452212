package heartbeat

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAPortInUseIsBlamedOnAnotherProgram(t *testing.T) {
	for cause, wantHint := range map[error]bool{unix.EADDRINUSE: true, unix.EACCES: false} {
		err := listenError(947, cause)
		if !errors.Is(err, cause) || strings.Contains(err.Error(), "program") != wantHint {
			t.Errorf("%q is reported as %q", cause, err)
		}
	}
}
