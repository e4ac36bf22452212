//go:build !linux

package host

import (
	"errors"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Read works only on Linux.
func Read() (speakerapi.Host, error) { return speakerapi.Host{}, errors.ErrUnsupported }
