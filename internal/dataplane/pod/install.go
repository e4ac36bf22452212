package pod

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// Install copies this program into a folder, so that it can run in the official image of nginx or Traefik. If
// bindsLowPorts is set, the copy gets the file capability CAP_NET_BIND_SERVICE. Setting that needs CAP_SETFCAP.
func Install(dir string, bindsLowPorts bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	source, err := os.Open(self)
	if err != nil {
		return err
	}
	defer source.Close()
	path := filepath.Join(dir, "berth-proxy")
	copied, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	err = errors.Join(err, copied.Close())
	if err != nil || !bindsLowPorts {
		return err
	}
	if err := allowLowPorts(path); err != nil {
		return fmt.Errorf("give %s the capability to bind low ports: %w", path, err)
	}
	return nil
}
