//go:build !linux

package speaker

import (
	"context"
	"fmt"
	"runtime"
)

// Run always returns an error, because announcing addresses needs Linux.
func (s *Speaker) Run(context.Context) error {
	return fmt.Errorf("announcing an address on the LAN needs Linux, and this is %s; "+
		"ask for a loopback address such as 127.0.0.1 instead", runtime.GOOS)
}
