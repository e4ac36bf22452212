//go:build !linux

package host

import (
	"errors"

	"github.com/berth-lb/berth/internal/lan"
)

// Look works on Linux alone.
func Look() (lan.Host, error) { return lan.Host{}, errors.ErrUnsupported }
