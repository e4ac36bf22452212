package layer2

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAPermissionErrorIsBlamedOnAMissingCapability(t *testing.T) {
	// The kernel gives EACCES, even to root, for an IPv6 address on an interface that has IPv6 turned off.
	for cause, wantHint := range map[error]bool{unix.EPERM: true, unix.EACCES: false, unix.ENODEV: false, unix.EMFILE: false} {
		err := withCapabilityHint(cause, "NET_ADMIN")
		if !errors.Is(err, cause) || strings.Contains(err.Error(), "NET_ADMIN") != wantHint {
			t.Errorf("%q is reported as %q", cause, err)
		}
	}
}
