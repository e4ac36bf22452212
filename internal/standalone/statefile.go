package standalone

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/berth-lb/berth/internal/base/fault"
)

const (
	// stateFormat goes up only for a change that an older release would misread.
	stateFormat   = 1
	stateFileName = "state.json"
	lockFileName  = "lock"
)

type stateDocument struct {
	Format int `json:"format"`
	records
}

// stateFile keeps the records between runs. It holds no route and no key.
type stateFile struct {
	path string
	lock *flock.Flock
	// written is what the file holds, so that nothing is written while nothing changes.
	written []byte
}

// openState locks a folder and reads its state, if it has any.
func openState(folder string) (*stateFile, records, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, records{}, fmt.Errorf("cannot make the state folder: %w; name one that you may write to with --state-dir", err)
	}
	// The system releases this lock when the process dies, so it is never stale.
	file := &stateFile{path: filepath.Join(folder, stateFileName), lock: flock.New(filepath.Join(folder, lockFileName))}
	if locked, err := file.lock.TryLock(); err != nil {
		return nil, records{}, fmt.Errorf("cannot lock the state folder: %w; name one that you may write to with --state-dir", err)
	} else if !locked {
		return nil, records{}, fmt.Errorf("state folder %s is in use by another berth; stop that one, or give this one another --state-dir", folder)
	}
	data, err := os.ReadFile(file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return file, records{}, nil
	}
	var stored records
	if err == nil {
		stored, err = decodeState(data)
	}
	if err != nil {
		file.close()
		return nil, records{}, fmt.Errorf("state file %s is left as it is: %w", file.path, err)
	}
	file.written = data
	return file, stored, nil
}

func decodeState(data []byte) (records, error) {
	damaged := func(cause error) (records, error) {
		return records{}, fmt.Errorf("it is damaged (%w); restore it from a backup, or move it away to start afresh, which may give claims other addresses", cause)
	}
	// The format is read alone, since a newer one may have changed the rest.
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return damaged(err)
	}
	if header.Format > stateFormat {
		return records{}, fmt.Errorf("it has format %d and this release reads format %d; run the newer berth that wrote it", header.Format, stateFormat)
	}
	var document stateDocument
	if err := json.Unmarshal(data, &document); err != nil {
		return damaged(err)
	}
	if document.Format < 1 || document.LoadBalancers == nil {
		return damaged(errors.New("format or loadBalancers is missing"))
	}
	for name, balancer := range document.LoadBalancers {
		if balancer == nil || balancer.Name != name {
			return damaged(fmt.Errorf("the entry %q does not hold a load balancer of that name", name))
		}
	}
	return document.records, nil
}

func (f *stateFile) save(current records) error {
	data, err := json.MarshalIndent(stateDocument{stateFormat, current}, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if bytes.Equal(data, f.written) {
		return nil
	}
	if err := replaceFile(f.path, data); err != nil {
		return fault.Errorf("cannot save the state: %v", err).WithRemedy("free some space or mend the folder's mode, since no claim gets a new address until then")
	}
	f.written = data
	return nil
}

func (f *stateFile) close() { _ = f.lock.Unlock() }

// replaceFile leaves the old content or the new, whenever the power goes. The lock makes one temporary name enough.
func replaceFile(path string, data []byte) error {
	temporary, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = temporary.Write(data)
	if err = errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	if err := os.Rename(temporary.Name(), path); err != nil {
		return err
	}
	// Not every system can sync a folder.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	return nil
}
