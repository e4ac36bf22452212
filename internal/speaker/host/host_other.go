//go:build !linux

package host

import (
	"errors"

	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Look works on Linux alone.
func Look() (speakerapi.Host, error) { return speakerapi.Host{}, errors.ErrUnsupported }
